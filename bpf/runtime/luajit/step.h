/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Steps over the native frames of the interpreter and of traces. The interpreter has one rule for
 * all of its code, which is wrong wherever it has moved the stack pointer, and a trace has none. */
#pragma once

#include "runtime/luajit/state.h"

#define LUAJIT_ENTRY_OFFSET(member) __builtin_offsetof(struct luajit_entry, member)

INLINE uint32_t luajit_arrive(struct walk_state *state, struct frame_registers caller)
{
    caller.ip = walk_unsigned(caller.ip);
    if (caller.ip < ARCH_PAGE_BYTES || caller.ip > WALK_MAX_USER_ADDRESS)
        return TRUNCATED_NOT_CODE;
    state->registers = caller;
    state->all_registers = REGISTERS_LOST;
    state->was_interrupted = false;
    state->fp_is_trusted = false;
    return STACK_UNFINISHED;
}

INLINE void luajit_confirm_base(struct walk_home *home, const struct walk_state *state)
{
    struct luajit_walk *walk = luajit_walk(home);
    uint64_t kept = luajit_keeper(&state->registers);
    bool was_right = kept - walk->stack < walk->stack_bytes ? kept == walk->assumed_base
                                                            : walk->assumed_base_was_saved;

    if (state->was_interrupted || !was_right) {
        walker_push(home, (struct runtime_frame){.kind = LUAJIT_FRAME_STALE});
        walker_note_broken(home);
    }
    walk->assumed_base = 0;
}

INLINE uint32_t luajit_leave_entry(struct walk_home *home, struct walk_state *state, uint64_t entry)
{
    struct luajit_walk *walk = luajit_walk(home);
    struct frame_registers caller = {.sp = entry + sizeof(struct luajit_entry)};
    uint64_t result_count;
    uint64_t previous;

    if (entry - state->registers.sp > LUAJIT_TRACE_MAX_BYTES)
        return TRUNCATED_BAD_FRAME;
    if (!walk_read_word(home, entry + LUAJIT_ENTRY_OFFSET(previous), &previous) ||
        !walk_read_word(home, entry + LUAJIT_ENTRY_OFFSET(result_count), &result_count) ||
        !walk_read_word(home, entry + LUAJIT_ENTRY_OFFSET(caller_extra), &caller.extra) ||
        !walk_read_word(home, entry + LUAJIT_ENTRY_OFFSET(caller_fp), &caller.fp) ||
        !walk_read_word(home, entry + LUAJIT_ENTRY_OFFSET(return_address), &caller.ip))
        return TRUNCATED_STACK_READ;
    if (!walk->has_left_entry && entry < walk->entry) {
        walker_push(home, (struct runtime_frame){.kind = LUAJIT_FRAME_UNLISTED});
        if ((int32_t)result_count >= 0)
            walker_note_broken(home);
        return luajit_arrive(state, caller);
    }
    if (walk->assumed_base)
        luajit_confirm_base(home, state);
    if (walk->entries_left)
        walk->entries_left--;
    else
        walker_note_broken(home);
    walk->has_left_entry = true;
    walk->entry = luajit_entry_address(previous);
    return luajit_arrive(state, caller);
}

/* For a routine that a trace or C code has called. It has no frame. */
INLINE uint32_t luajit_leave_routine(struct walk_home *home, struct walk_state *state)
{
    struct frame_registers caller = state->registers;

    if (ARCH_HAS_LINK_REGISTER ? !walk_register(home, state, ARCH_LINK_REGISTER, &caller.ip)
                               : !walk_read_word(home, caller.sp, &caller.ip))
        return TRUNCATED_STACK_READ;
    caller.sp += ARCH_CALL_PUSHES_BYTES;
    walker_push(home, (struct runtime_frame){.kind = LUAJIT_FRAME_UNLISTED});
    return luajit_arrive(state, caller);
}

/* A trace may have called another compiler's code, such as a regular expression's. */
INLINE bool luajit_is_in_trace(struct walk_home *home, const struct walk_state *state)
{
    const struct luajit_layout *layout = walker_layout(home);
    const struct luajit_walk *walk = luajit_walk(home);

    if (walk->traced_entry - state->registers.sp > LUAJIT_TRACE_MAX_BYTES)
        return false;
    if (ARCH_HAS_LINK_REGISTER)
        return state->registers.fp == walk->traced_entry + LUAJIT_ENTRY_OFFSET(caller_fp);
    return state->all_registers != REGISTERS_SAMPLED ||
           walk_sampled_register(home, LUAJIT_GLOBAL_REGISTER) - layout->register_to_global ==
               walk->global;
}

INLINE void luajit_push_trace(struct walk_home *home, uint64_t address)
{
    const struct luajit_walk *walk = luajit_walk(home);
    uint64_t *code = &luajit_scratch(home)->word;

    walker_read(home, address & -(uint64_t)sizeof(*code), code, sizeof(*code));

    uint64_t object = luajit_trace_object(walk->global, walker_unmap_count(home));
    struct runtime_frame frame = {.object = object,
                                  .detail = address,
                                  .check = luajit_trace_mark(*code, walk->traced_mark),
                                  .kind = LUAJIT_FRAME_TRACE};

    walker_push(home, frame);
}

INLINE uint32_t walker_step(struct walk_home *home, struct walk_state *state,
                            const struct unwind_rule *rule)
{
    const struct luajit_layout *layout = walker_layout(home);
    struct luajit_walk *walk = luajit_walk(home);
    uint64_t address = walk_frame_address(state);
    uint64_t entry = walk->entry;

    if (!walk->has_begun)
        return WALKER_STEP_NATIVE;
    if (!luajit_code_holds(&layout->interpreter, address)) {
        if (rule->kind != RULE_NONE || !luajit_is_in_trace(home, state))
            return WALKER_STEP_NATIVE;
        luajit_push_trace(home, address);
        entry = walk->traced_entry;
    } else if (state->was_interrupted) {
        if (walk->is_between_entries)
            return TRUNCATED_BAD_FRAME;
        if (luajit_code_holds(&layout->routines, address) &&
            (walk->traced_entry || entry - state->registers.sp > ARCH_CALL_PUSHES_BYTES))
            return luajit_leave_routine(home, state);
    } else if (ARCH_HAS_LINK_REGISTER) {
        entry = state->registers.fp - LUAJIT_ENTRY_OFFSET(caller_fp);
    } else if (!luajit_code_holds(&layout->trace_exit, address)) {
        entry = state->registers.sp;
    }
    return luajit_leave_entry(home, state, entry);
}
