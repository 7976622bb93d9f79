/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Finds the base and the instruction of the innermost call. The thread's own `base` is right only
 * where the interpreter has just saved it; otherwise it leads to a call that has long ended. */
#pragma once

#include "runtime/luajit/calls.h"

INLINE bool luajit_settle(struct walk_home *home, uint64_t base, uint64_t pc)
{
    luajit_scratch(home)->base = base;
    luajit_scratch(home)->pc = pc;
    return true;
}

INLINE bool luajit_runs_at(struct walk_home *home, uint64_t base, uint64_t pc)
{
    return WALKER_CALL(luajit_load_call, base) == LUAJIT_LUA_CALL &&
           luajit_position(&luajit_scratch(home)->call, pc) && luajit_settle(home, base, pc);
}

/* For a callee that has no link yet, or whose results have overwritten it. */
INLINE bool luajit_caller_runs_at(struct walk_home *home, uint64_t base, uint64_t pc)
{
    uint64_t distance = (uint32_t)WALKER_CALL(luajit_call_distance, pc);

    return distance && luajit_runs_at(home, base - distance, pc);
}

/* Both are in registers, but those disagree for a few instructions of each call and return. */
INLINE bool luajit_find_interpreted_leaf(struct walk_home *home)
{
    struct luajit_scratch *scratch = luajit_scratch(home);
    uint64_t base = walk_sampled_register(home, LUAJIT_BASE_REGISTER);
    uint64_t pc = walk_sampled_register(home, LUAJIT_PC_REGISTER);
    int kind = WALKER_CALL(luajit_load_call, base);
    bool pc_is_link = pc == scratch->call.link;

    if (kind == LUAJIT_LUA_CALL && pc == scratch->call.object + sizeof(struct luajit_prototype))
        return luajit_settle(home, base, pc + LUAJIT_INSTRUCTION_BYTES);
    /* A function that returns to itself has already loaded its caller's instruction. */
    if (kind == LUAJIT_LUA_CALL && luajit_position(&scratch->call, pc))
        return luajit_settle(home, base, pc_is_link ? 0 : pc);
    if (kind == LUAJIT_C_CALL && pc_is_link)
        return luajit_settle(home, base, 0);

    if (luajit_stack_holds(&scratch->thread, base)) {
        if (luajit_caller_runs_at(home, base, pc))
            return true;
        if (kind == LUAJIT_C_CALL)
            return luajit_settle(home, base, 0);
        if ((pc & LUAJIT_LINK_PCALL) == LUAJIT_LINK_PCALL) {
            base -= pc & ~(uint64_t)LUAJIT_LINK_BITS;
            return WALKER_CALL(luajit_load_call, base) == LUAJIT_C_CALL &&
                   luajit_settle(home, base, 0);
        }
    }

    /* The register is an argument of a helper. */
    return luajit_runs_at(home, scratch->thread.base, pc) ||
           luajit_runs_at(home, walk_sampled_register(home, LUAJIT_KEEPER_REGISTER), pc);
}

/* Whether a word could be what the keeper register held when the interpreter called a helper: the
 * base, or on x86-64 the thread, in which it has then saved the base. */
INLINE bool luajit_may_be_kept(const struct luajit_scratch *scratch, uint64_t word)
{
    return word - scratch->thread.stack < scratch->thread.stack_end - scratch->thread.stack ||
           (!ARCH_HAS_LINK_REGISTER && word == scratch->thread_address);
}

INLINE uint64_t luajit_pushed(const struct luajit_scratch *scratch, int index)
{
    return scratch
        ->words[walker_opaque((uint64_t)index) % (LUAJIT_SEARCH_BYTES / sizeof(uint64_t))];
}

/* These two look through the words that a helper has pushed. They return an index, or -1. */
WALKER_ROUTINE(luajit_find_kept, uint64_t count)
{
    WALKER_ENTER(-1);

    const struct luajit_scratch *scratch = luajit_scratch(home);

    for (int i = LUAJIT_PUSHED_WORDS - 1; i >= 0; i--) {
        if (luajit_may_be_kept(scratch, luajit_pushed(scratch, i)))
            return (uint64_t)(LUAJIT_PUSHED_WORDS - i) <= count ? i : -1;
    }
    return -1;
}

WALKER_ROUTINE(luajit_find_pushed, uint64_t word)
{
    WALKER_ENTER(-1);
    for (int i = 0; i < LUAJIT_PUSHED_WORDS; i++) {
        if (luajit_pushed(luajit_scratch(home), i) == word)
            return i;
    }
    return -1;
}

INLINE bool luajit_assume_kept(struct walk_home *home, uint64_t kept, uint64_t pc)
{
    struct luajit_scratch *scratch = luajit_scratch(home);

    if (!luajit_stack_holds(&scratch->thread, kept))
        return luajit_may_be_kept(scratch, kept);
    if (WALKER_CALL(luajit_load_call, kept) != LUAJIT_NO_CALL)
        scratch->base = kept;
    else if (!luajit_caller_runs_at(home, kept, pc))
        return false;
    luajit_walk(home)->assumed_base = kept;
    return true;
}

/* The interpreter calls its simpler helpers, such as `sin` and a table's length, without saving
 * anything. Then the base is still in a register, or the helper has pushed that. Which it is stays
 * an assumption until the native walk has restored the register. */
INLINE void luajit_find_helped_leaf(struct walk_home *home, uint64_t depth_bytes)
{
    struct luajit_scratch *scratch = luajit_scratch(home);
    struct luajit_walk *walk = luajit_walk(home);
    uint64_t kept = walk_sampled_register(home, LUAJIT_KEEPER_REGISTER);
    uint64_t pc = walk_sampled_register(home, LUAJIT_PC_REGISTER);
    const uint64_t size = LUAJIT_PUSHED_WORDS * sizeof(uint64_t);

    walker_read(home, scratch->entry_address - size, scratch->words, size);
    if (scratch->activity == LUAJIT_INTERPRETING) {
        walk->assumed_base = scratch->base;
        if (!luajit_assume_kept(home, kept, pc)) {
            uint64_t count = depth_bytes / sizeof(uint64_t);
            uint64_t index = walker_opaque((uint32_t)WALKER_CALL(luajit_find_kept, count));

            if (index < LUAJIT_PUSHED_WORDS)
                luajit_assume_kept(home, luajit_pushed(scratch, (int)index), pc);
        }
        walk->assumed_base_was_saved = walk->assumed_base == scratch->thread.base;
        walk->stack = scratch->thread.stack;
        walk->stack_bytes = scratch->thread.stack_end - scratch->thread.stack;
    }

    /* The saved instruction is up to date only if the register held the same. */
    if (!luajit_runs_at(home, scratch->base, pc) &&
        WALKER_CALL(luajit_find_pushed, scratch->entry.pc) >= 0)
        scratch->pc = scratch->entry.pc;
}

/* Returns false where there is no telling. */
INLINE bool luajit_find_leaf(struct walk_home *home)
{
    const struct luajit_layout *layout = walker_layout(home);
    struct luajit_scratch *scratch = luajit_scratch(home);
    struct luajit_walk *walk = luajit_walk(home);
    uint64_t depth_bytes = scratch->entry_address - walk_sampled_register(home, ARCH_SP_REGISTER);
    uint64_t ip = walker_sampled_ip(home);

    if (scratch->trace_base) {
        walk->traced_entry = scratch->entry_address;
        return luajit_settle(home, scratch->trace_base, 0);
    }
    if (walk->entry != scratch->entry_address || luajit_code_holds(&layout->trace_exit, ip))
        return true;
    if (luajit_code_holds(&layout->interpreter, ip) && depth_bytes <= ARCH_CALL_PUSHES_BYTES)
        return luajit_find_interpreted_leaf(home);
    if (scratch->activity != LUAJIT_IN_C_FUNCTION)
        luajit_find_helped_leaf(home, depth_bytes);
    return true;
}
