/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What LuaJIT's walker keeps during a sample. */
#pragma once

#include "runtime/heap_pages.h"
#include "runtime/luajit/layout.h"

#define LUAJIT_SEARCH_BYTES 1024 /* in one turn */

/* A trace's spill slots, and the registers that its exit saves. */
#define LUAJIT_TRACE_MAX_BYTES 1664

enum luajit_phase {
    LUAJIT_SEARCHING, /* the native stack for an entry */
    LUAJIT_OPENING,   /* an entry */
    LUAJIT_LISTING,   /* its calls */
    LUAJIT_EXHAUSTED,
};

/* What the native walk needs of the Lua walk. */
struct LUAJIT_VIEW luajit_walk {
    uint64_t entry; /* the next that the native walk is known to meet, or 0 */
    uint64_t global;
    uint64_t traced_entry; /* the one in which a trace runs, or 0 */
    uint64_t assumed_base; /* for the native walk to confirm, or 0 */
    uint64_t stack;        /* the Lua stack that holds that base */
    uint64_t stack_bytes;
    uint32_t traced_mark;
    uint16_t entries_left;
    bool has_begun;
    bool has_left_entry;
    bool assumed_base_was_saved;
    bool is_between_entries; /* the interpreter is making one, or giving it up */
};

enum luajit_call_kind {
    LUAJIT_NO_CALL,
    LUAJIT_DUMMY_CALL, /* an error is being raised */
    LUAJIT_LUA_CALL,
    LUAJIT_C_CALL,
};

struct luajit_call {
    uint64_t link;
    uint64_t object;
    uint32_t check;
    uint32_t size;          /* a Lua function's count of instructions, or else the closure's id */
    uint64_t upvalue_count; /* of a C function: those that are still to be added to `check` */
};

struct LUAJIT_VIEW luajit_scratch {
    struct heap_pages pages;
    struct luajit_thread thread;
    struct luajit_entry entry;
    struct luajit_call call;
    uint64_t thread_address;
    uint64_t entry_address;
    uint64_t base;
    uint64_t pc;
    uint64_t trace_base;
    uint64_t search_at;
    uint64_t search_end;
    uint64_t chunk_name; /* the last frame's, which the next often shares */
    uint64_t chunk_mark;
    uint64_t word;
    int32_t activity;
    uint32_t turns;
    uint32_t phase;
    bool knows_stack_top;
    bool is_past_leaf;
    bool pc_is_certain;
    uint64_t words[(LUAJIT_SEARCH_BYTES + sizeof(struct luajit_entry)) / sizeof(uint64_t)];
};

_Static_assert(sizeof(struct luajit_walk) <= sizeof(uint64_t[WALKER_STATE_WORDS]), "it fits");
_Static_assert(sizeof(struct luajit_scratch) <= WALKER_WHOLE_BUFFER_BYTES, "it fits");

INLINE struct luajit_walk *luajit_walk(struct walk_home *home)
{
    return (struct luajit_walk *)walker_memory(home)->state;
}

INLINE struct luajit_scratch *luajit_scratch(struct walk_home *home)
{
    return (struct luajit_scratch *)walker_memory(home)->buffer;
}

/* The object, until the next view; or NULL. */
INLINE const void *luajit_view(struct walk_home *home, uint64_t address, uint64_t size)
{
    return heap_pages_view(home, address / ARCH_PAGE_BYTES, address, size);
}

/* Without the flags in its low bits. */
INLINE uint64_t luajit_entry_address(uint64_t pointer)
{
    return pointer & ~3ULL;
}
