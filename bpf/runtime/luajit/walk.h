/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Lists LuaJIT's calls, entry by entry and thread by thread. layout.h has the terms. */
#pragma once

#include "runtime/luajit/leaf.h"
#include "runtime/luajit/step.h"
#include "runtime/luajit/threads.h"

#define WALKER_LAYOUT struct luajit_layout

/* No turn adds more than one frame on average, so this leaves room for those of the native walk. */
#define LUAJIT_MAX_TURNS (RUNTIME_MAX_FRAMES - 8)
#define LUAJIT_PLAIN_CALLS_AT_ONCE 32

INLINE bool walker_begin(struct walk_home *home)
{
    const struct luajit_layout *layout = walker_layout(home);
    struct luajit_scratch *scratch = luajit_scratch(home);
    struct luajit_walk *walk = luajit_walk(home);
    uint64_t sp = walk_sampled_register(home, ARCH_SP_REGISTER);
    uint64_t global =
        walk_sampled_register(home, LUAJIT_GLOBAL_REGISTER) - layout->register_to_global;

    heap_pages_forget(&scratch->pages);
    scratch->chunk_name = scratch->chunk_mark = 0;
    scratch->turns = 0;
    scratch->is_past_leaf = scratch->pc_is_certain = false;
    walk->has_begun = true;
    walk->is_between_entries = luajit_code_holds(&layout->interpreter, walker_sampled_ip(home)) &&
                               !luajit_code_holds(&layout->routines, walker_sampled_ip(home));
    luajit_bound_search(home, sp);

    uint64_t thread = luajit_read_global(home, global);

    if (WALKER_CALL(luajit_adopt_thread, thread, sp, scratch->search_end) &&
        scratch->thread.global == global)
        walk->global = global;
    else
        luajit_search_from(home, sp);
    return true;
}

INLINE void luajit_push_entry(struct walk_home *home, enum luajit_ending ending)
{
    luajit_walk(home)->entries_left++;
    walker_push(home, (struct runtime_frame){luajit_scratch(home)->entry.return_address, ending,
                                             .kind = LUAJIT_FRAME_ENTRY});
}

INLINE bool luajit_break_off(struct walk_home *home, enum luajit_ending ending)
{
    luajit_push_entry(home, ending);
    walker_note_broken(home);
    return false;
}

/* Moves to the thread's next outer entry, or to the search for another thread. */
INLINE bool luajit_close_entry(struct walk_home *home)
{
    struct luajit_scratch *scratch = luajit_scratch(home);
    uint64_t previous = luajit_entry_address(scratch->entry.previous);
    bool has_calls_left = luajit_stack_holds(&scratch->thread, scratch->base);

    if (previous ? previous <= scratch->entry_address
                 : has_calls_left && scratch->entry.result_count >= 0)
        return luajit_break_off(home, LUAJIT_ENDS_ASTRAY);
    luajit_push_entry(home, LUAJIT_ENDS_WHOLE);
    if (previous) {
        scratch->entry_address = previous;
        scratch->phase = LUAJIT_OPENING;
    } else {
        scratch->is_past_leaf = true;
        luajit_search_from(home, scratch->entry_address + sizeof(scratch->entry));
    }
    return true;
}

/* Returns whether the innermost entry is the one in which the sampled code runs. */
INLINE bool luajit_meet_first_entry(struct walk_home *home)
{
    const struct luajit_layout *layout = walker_layout(home);
    struct luajit_scratch *scratch = luajit_scratch(home);
    struct luajit_walk *walk = luajit_walk(home);
    uint64_t depth_bytes = scratch->entry_address - walk_sampled_register(home, ARCH_SP_REGISTER);

    walk->entry = scratch->entry_address;
    if (!walk->global) {
        walk->global = scratch->thread.global;
        if (luajit_read_global(home, walk->global) != scratch->thread_address)
            scratch->trace_base = 0;
    }
    /* The interpreter calls routines of its own, which push nothing but a return address. */
    if (depth_bytes <= ARCH_CALL_PUSHES_BYTES || scratch->trace_base ||
        luajit_code_holds(&layout->trace_exit, walker_sampled_ip(home)))
        walk->is_between_entries = false;
    return !walk->is_between_entries;
}

INLINE bool luajit_open_entry(struct walk_home *home)
{
    struct luajit_scratch *scratch = luajit_scratch(home);
    const struct luajit_entry *entry = luajit_view(home, scratch->entry_address, sizeof(*entry));

    if (entry)
        scratch->entry = *entry;
    if (!entry || scratch->entry.thread != scratch->thread_address ||
        (!luajit_walk(home)->entry && !luajit_meet_first_entry(home))) {
        walker_note_broken(home);
        return false;
    }
    /* LuaJIT's parser and compiler use an entry only to catch errors. */
    if (scratch->entry.result_count < 0)
        return luajit_close_entry(home);
    scratch->phase = LUAJIT_LISTING;
    scratch->pc_is_certain = false;
    if (!scratch->is_past_leaf)
        return luajit_find_leaf(home) || luajit_break_off(home, LUAJIT_ENDS_EARLY);
    scratch->pc = scratch->entry.pc;
    return true;
}

/* Returns false where the call cannot be the one that its callee's link leads to. */
INLINE bool luajit_push_call(struct walk_home *home, int kind)
{
    struct luajit_scratch *scratch = luajit_scratch(home);
    struct luajit_walk *walk = luajit_walk(home);
    const struct luajit_call *call = &scratch->call;

    if (kind == LUAJIT_C_CALL && call->upvalue_count &&
        !WALKER_CALL(luajit_mark_upvalues, call->upvalue_count))
        return false;

    uint64_t position = kind == LUAJIT_LUA_CALL ? luajit_position(call, scratch->pc) : 0;
    struct runtime_frame frame = {call->object, .check = call->check, .kind = LUAJIT_FRAME_LUA};

    if (kind == LUAJIT_NO_CALL || (scratch->pc_is_certain && !position))
        return false;
    if (kind == LUAJIT_C_CALL) {
        frame.kind = LUAJIT_FRAME_C;
        position = call->size;
    } else if (!scratch->is_past_leaf && walk->traced_entry) {
        frame.kind = LUAJIT_FRAME_TRACED;
        walk->traced_mark = call->check;
    }
    frame.detail = luajit_detail(scratch->thread.global, position);
    scratch->is_past_leaf = true;
    return kind == LUAJIT_DUMMY_CALL || walker_push(home, frame);
}

INLINE bool luajit_list_call(struct walk_home *home)
{
    struct luajit_scratch *scratch = luajit_scratch(home);

    if (!luajit_push_call(home, WALKER_CALL(luajit_load_call, scratch->base)))
        return luajit_break_off(home, LUAJIT_ENDS_ASTRAY);
    if ((scratch->call.link & LUAJIT_LINK_BITS) == LUAJIT_LINK_VARARG) {
        scratch->base -= scratch->call.link - LUAJIT_LINK_VARARG;
        if (WALKER_CALL(luajit_load_call, scratch->base) != LUAJIT_LUA_CALL)
            return luajit_break_off(home, LUAJIT_ENDS_EARLY);
    }

    uint64_t link = scratch->call.link;
    uint64_t distance = link & ~(uint64_t)LUAJIT_LINK_BITS;
    bool ends_entry = link % 4 == LUAJIT_LINK_C;

    scratch->pc = 0;
    scratch->pc_is_certain = luajit_link_is_pc(link);
    if (scratch->pc_is_certain) {
        scratch->pc = link;
        distance = (uint32_t)WALKER_CALL(luajit_call_distance, link);
    } else if ((link & LUAJIT_LINK_BITS) == LUAJIT_LINK_CONTINUATION) {
        const uint64_t *slots = luajit_slots_below(home, scratch->base, 4);

        if (!slots)
            return luajit_break_off(home, LUAJIT_ENDS_EARLY);
        ends_entry = slots[0] == LUAJIT_CALLBACK_CONTINUATION;
        scratch->pc = slots[1];
    }
    if (!distance || distance > scratch->base - scratch->thread.stack)
        return luajit_break_off(home, LUAJIT_ENDS_EARLY);
    scratch->base -= distance;
    return !ends_entry || luajit_close_entry(home);
}

/* Lists a Lua function that has called one and was called by one, or else changes nothing. */
INLINE bool luajit_list_plain_call(struct walk_home *home)
{
    struct luajit_scratch *scratch = luajit_scratch(home);
    const struct luajit_call *call = &scratch->call;

    if (luajit_read_call(home, scratch->base) != LUAJIT_LUA_CALL || !luajit_link_is_pc(call->link))
        return false;

    uint64_t position = luajit_position(call, scratch->pc);
    uint64_t distance = luajit_read_distance(home, call->link);

    if (!position || !distance || distance > scratch->base - scratch->thread.stack ||
        !walker_push(home, (struct runtime_frame){call->object,
                                                  luajit_detail(scratch->thread.global, position),
                                                  call->check, .kind = LUAJIT_FRAME_LUA}))
        return false;
    scratch->base -= distance;
    scratch->pc = call->link;
    scratch->turns++;
    return true;
}

/* It loops, because with the kernel's guards against speculation a return costs as much as such a
 * call does. */
WALKER_ROUTINE(luajit_list_plain_calls, uint64_t count)
{
    WALKER_ENTER(0);
#ifdef __bpf__
#pragma clang loop unroll(disable)
#endif
    for (uint64_t i = 0; i < LUAJIT_PLAIN_CALLS_AT_ONCE && i < walker_opaque(count); i++) {
        if (!luajit_list_plain_call(home))
            break;
    }
    return 0;
}

INLINE bool walker_next(struct walk_home *home)
{
    struct luajit_scratch *scratch = luajit_scratch(home);

    if (scratch->phase == LUAJIT_LISTING && scratch->pc_is_certain)
        WALKER_CALL(luajit_list_plain_calls, LUAJIT_MAX_TURNS - 1 - scratch->turns);
    if (++scratch->turns == LUAJIT_MAX_TURNS) {
        if (scratch->phase == LUAJIT_LISTING)
            luajit_push_entry(home, LUAJIT_ENDS_EARLY);
        scratch->phase = LUAJIT_EXHAUSTED;
    }
    switch (scratch->phase) {
    case LUAJIT_LISTING:
        return luajit_list_call(home);
    case LUAJIT_OPENING:
        return luajit_open_entry(home);
    case LUAJIT_SEARCHING:
        return luajit_search(home);
    default:
        return true; /* until the home finds the stack too deep */
    }
}
