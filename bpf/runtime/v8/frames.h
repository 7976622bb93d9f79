/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What V8's walker and its namer share. */
#pragma once

#include "abi/runtime.h"
#include "runtime/v8/registers.h"

/* A frame's `object` is a SharedFunctionInfo. A collection of garbage may move it, or give its
 * address to another, so `check` is v8_check of two things that the namer can read again: the
 * evidence that each kind names below, and the function's identity, which V8 never gives out twice.
 */
enum v8_frame_kind {
    /* `detail` is the interpreter's offset from the tagged BytecodeArray, whose address is the
     * evidence. */
    V8_INTERPRETED,

    /* `detail` is an address in the function's code, whose v8_code_mark is the evidence. */
    V8_COMPILED,

    /* The place in the function is not known, and the evidence is 0. */
    V8_FUNCTION,

    /* Nothing proves which function it was, so it gets no name. */
    V8_UNPROVEN,

    /* A bit, for a frame that was looked up after a full collection may have come between. */
    V8_MAY_BE_REPLACED = 0x80,
};

/* Offsets are from tagged pointers. */
struct v8_walk_layout {
    uint64_t text_start; /* of the file that holds the builtins */
    uint64_t text_bytes;
    uint32_t isolate_builtins;    /* from the root register; 0 if it is not known */
    uint32_t isolate_collections; /* the same, of the count of full collections */
    uint32_t isolate_heap;        /* the same */
    uint32_t isolate_exit_fp;     /* the same, of the frame from which it last called C++ */
    uint32_t page_record;         /* these two are as in struct v8_facts */
    uint32_t record_heap;
    uint32_t function_shared;
    uint32_t function_context;
    uint32_t shared_data;
    uint32_t shared_script;
    uint32_t shared_identity; /* the word that v8_identity takes */
    uint32_t script_id;       /* 0 where functions have IDs of their own */
};
_Static_assert(sizeof(struct v8_walk_layout) <= 8 * RUNTIME_LAYOUT_WORDS, "the layout fits");

/* An isolate may run its own copy of the builtins, placed in reach of short calls. */
struct v8_builtins {
    uint64_t start;
    uint32_t bytes;
    uint32_t padding;
};

/* The walker's state, which travels with a copy of the stack. */
struct v8_walk {
    struct v8_builtins builtins;
    uint64_t interpreter_return;
    uint64_t live_offset; /* for the next frame: handlers store it only before they call */

    /* At the time of the sample, or 0. */
    uint64_t root;
    uint32_t collections;
    bool has_sought_isolate;
    bool stands_still; /* the thread has not run since */

    uint32_t identity; /* these two are from v8_shared_of */
    bool has_bytecode; /* a builtin has a number in its place, and its symbol names it */
};
_Static_assert(sizeof(struct v8_walk) <= 8 * WALKER_STATE_WORDS, "the state fits");

/* From the frame pointer. */
#define V8_FP_CONTEXT (-8) /* or the marker of a frame that is no function's */
#define V8_FP_FUNCTION (-16)
#define V8_FP_BYTECODE (-32)
#define V8_FP_BYTECODE_OFFSET (-40)

#define V8_TAG 1
#define V8_SMI_SHIFT 32

INLINE bool v8_is_object(uint64_t word)
{
    return (word & (~0ULL << V8_ADDRESS_BITS | 7)) == V8_TAG;
}

INLINE uint64_t v8_mix(uint64_t first, uint64_t second)
{
    uint64_t mixed = first * 0x9e3779b97f4a7c15;

    return (mixed ^ mixed >> 32 ^ second) * 0xd6e8feb86659fd93;
}

INLINE uint32_t v8_hash(uint64_t first, uint64_t second)
{
    return (uint32_t)(v8_mix(first, second) >> 32);
}

/* Evidence of 0 leaves the identity as it is. */
INLINE uint32_t v8_check(uint64_t evidence, uint32_t identity)
{
    return v8_hash(evidence, 0) ^ identity;
}

/* The instructions that lead to a frame's address. They tell its place from another that has the
 * address when the function is compiled again. A call alone does not: its callee is loaded up to
 * 100 bytes earlier. */
#define V8_LEAD_WORDS 32
struct v8_lead {
    uint64_t words[V8_LEAD_WORDS];
};

INLINE uint64_t v8_lead_start(uint64_t frame_address)
{
    return frame_address + 1 - sizeof(struct v8_lead);
}

/* For code that starts a mapping, where the other cannot be read. */
INLINE uint64_t v8_lead_start_in_page(uint64_t frame_address)
{
    return frame_address & -(uint64_t)ARCH_PAGE_BYTES;
}

INLINE uint32_t v8_code_mark(const struct v8_lead *lead)
{
    uint64_t hash = 0;

    for (int i = 0; i < V8_LEAD_WORDS; i += 2)
        hash = v8_mix(hash ^ lead->words[i], lead->words[i + 1]);
    return (uint32_t)(hash >> 32);
}

/* Since V8 12 the word starts with a unique ID. Before, it ends with the function's number in its
 * script, and the script has the ID. */
INLINE uint32_t v8_identity(uint64_t word, bool has_own_id, uint64_t script_id)
{
    return has_own_id ? (uint32_t)word : v8_hash(script_id, word >> 32);
}
