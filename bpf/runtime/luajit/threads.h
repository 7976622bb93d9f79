/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Finds the Lua threads that a native thread runs. No variable names them.
 *
 * The interpreter and its traces keep the global state in a register, and that names the running
 * thread. C code may have borrowed the register, and a coroutine does not name its resumer. Then
 * the native stack is searched for an entry: its thread has to point back to it. The Lua stack has
 * to be read now, while the native walk may have to wait for a table, so that walk is no help. */
#pragma once

#include "runtime/luajit/state.h"

#define LUAJIT_SEARCH_MAX_BYTES (64 << 10)
#define LUAJIT_ENTRY_ALIGNMENT 16
#define LUAJIT_STACK_MAX_BYTES                                                                     \
    (1U << 20) /* two members of an entry may be offsets in a Lua stack */

/* Takes the thread for the next to be walked, if it has its innermost entry within the range. */
WALKER_ROUTINE(luajit_adopt_thread, uint64_t address, uint64_t lowest, uint64_t highest)
{
    WALKER_ENTER(false);

    struct luajit_scratch *scratch = luajit_scratch(home);
    const struct luajit_thread *thread = luajit_view(home, address, sizeof(*thread));

    if (!thread)
        return false;

    uint64_t entry = luajit_entry_address(thread->entry);

    if (thread->type != LUAJIT_THREAD || entry < lowest || entry > highest)
        return false;
    scratch->thread = *thread;
    scratch->thread_address = address;
    scratch->entry_address = entry;
    scratch->base = thread->base;
    scratch->pc = 0;
    scratch->phase = LUAJIT_OPENING;
    return true;
}

/* Notes what the global state says is going on, and returns its running thread or 0. */
INLINE uint64_t luajit_read_global(struct walk_home *home, uint64_t global)
{
    const struct luajit_layout *layout = walker_layout(home);
    struct luajit_scratch *scratch = luajit_scratch(home);
    uint64_t index = (layout->trace_base - LUAJIT_GLOBAL_ACTIVITY) / sizeof(uint64_t) - 1;
    const uint64_t *words =
        luajit_view(home, global + LUAJIT_GLOBAL_ACTIVITY, LUAJIT_GLOBAL_TAIL_BYTES);

    scratch->activity = 0;
    scratch->trace_base = 0;
    if (!words)
        return 0;

    const uint64_t *running =
        &words[walker_opaque(index) % (LUAJIT_GLOBAL_TAIL_BYTES / sizeof(uint64_t))];

    scratch->activity = (int32_t)words[0];
    scratch->trace_base = running[1];
    return running[0];
}

INLINE void luajit_search_from(struct walk_home *home, uint64_t address)
{
    struct luajit_scratch *scratch = luajit_scratch(home);

    scratch->search_at = (address + LUAJIT_ENTRY_ALIGNMENT - 1) & -(uint64_t)LUAJIT_ENTRY_ALIGNMENT;
    scratch->phase = LUAJIT_SEARCHING;
}

/* The search ends at the top of the stack, where that is known. */
INLINE void luajit_bound_search(struct walk_home *home, uint64_t sp)
{
    struct luajit_scratch *scratch = luajit_scratch(home);
    uint64_t top = walk_entry_sp(home);

    if (top - sp >= STACK_MAX_BYTES)
        top = walker_thread_pointer(home);
    scratch->knows_stack_top = top - sp < STACK_MAX_BYTES;
    scratch->search_end = top - sp < LUAJIT_SEARCH_MAX_BYTES ? top : sp + LUAJIT_SEARCH_MAX_BYTES;
}

INLINE const struct luajit_entry *luajit_searched_at(const struct luajit_scratch *scratch,
                                                     uint64_t offset)
{
    offset = walker_opaque(offset) & (LUAJIT_SEARCH_BYTES - LUAJIT_ENTRY_ALIGNMENT);
    return (const void *)((const uint8_t *)scratch->words + offset);
}

/* Not 0 unless the word may point to something that is not on this stack. */
INLINE uint64_t luajit_doubt_pointer(uint64_t word, uint64_t stack)
{
    uint64_t distance = (word - stack + LUAJIT_SEARCH_MAX_BYTES) / (2 * LUAJIT_SEARCH_MAX_BYTES);

    return (word - ARCH_PAGE_BYTES) / WALK_MAX_USER_ADDRESS | walker_opaque(distance - 1) >> 63;
}

/* Its return address may be in any file, since lua_resume ends in a tail call. There is no branch
 * here: in a loop, each would multiply the paths that an old verifier follows. */
INLINE bool luajit_looks_like_entry(const struct luajit_entry *entry, uint64_t stack)
{
    uint64_t previous_is_far = -((entry->previous - stack) / STACK_MAX_BYTES);
    uint32_t handler = (uint32_t)entry->error_handler + 1;
    uint32_t count = (uint32_t)entry->result_count + LUAJIT_STACK_MAX_BYTES;

    return !walker_opaque(luajit_doubt_pointer(entry->thread, stack) |
                          luajit_doubt_pointer(entry->return_address, stack) |
                          walker_opaque(previous_is_far & (entry->previous | -entry->previous)) >>
                              63 |
                          (handler | count) / (2 * LUAJIT_STACK_MAX_BYTES));
}

/* Returns the offset of the first place from `at` on that looks like an entry, or else one
 * that is not below `end`. */
WALKER_ROUTINE(luajit_find_likely_entry, uint64_t at, uint64_t end)
{
    WALKER_ENTER(LUAJIT_SEARCH_BYTES);

    const struct luajit_scratch *scratch = luajit_scratch(home);

    for (int i = 0; i < LUAJIT_SEARCH_BYTES / LUAJIT_ENTRY_ALIGNMENT; i++) {
        if (at >= walker_opaque(end) ||
            luajit_looks_like_entry(luajit_searched_at(scratch, at), scratch->search_at))
            break;
        at = walker_opaque(at + LUAJIT_ENTRY_ALIGNMENT);
    }
    return (int)at;
}

/* A bound on the reads of one turn. */
#define LUAJIT_MAX_LIKELY_ENTRIES 6

/* Looks at the next part of the native stack. Returns whether the walk goes on. */
INLINE bool luajit_search(struct walk_home *home)
{
    struct luajit_scratch *scratch = luajit_scratch(home);
    uint64_t start = scratch->search_at;

    if (start + sizeof(struct luajit_entry) > scratch->search_end)
        return false;

    uint64_t len = walker_opaque(scratch->search_end - start);

    if (len > sizeof(scratch->words))
        len = sizeof(scratch->words);
    if (!walker_read(home, start, scratch->words, len)) {
        /* A large frame may have pages that were never touched. */
        scratch->search_at += LUAJIT_SEARCH_BYTES;
        return scratch->knows_stack_top;
    }

    uint64_t end = heap_min(len - sizeof(struct luajit_entry) + 1, LUAJIT_SEARCH_BYTES);
    uint64_t at = 0;

    for (int tries = 0; tries < LUAJIT_MAX_LIKELY_ENTRIES; tries++, at += LUAJIT_ENTRY_ALIGNMENT) {
        at = walker_opaque((uint32_t)WALKER_CALL(luajit_find_likely_entry, at, end));
        if (at >= end) {
            at = LUAJIT_SEARCH_BYTES;
            break;
        }

        const struct luajit_entry *entry = luajit_searched_at(scratch, at);

        if (WALKER_CALL(luajit_adopt_thread, entry->thread, start + at, start + at))
            return true;
    }
    scratch->search_at += at;
    return scratch->search_at + sizeof(struct luajit_entry) <= scratch->search_end;
}
