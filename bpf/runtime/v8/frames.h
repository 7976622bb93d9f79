/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What V8's walker and its namer share. */
#pragma once

#include "abi/runtime.h"

/* A frame's `object` is a SharedFunctionInfo. A collection of garbage may move it, or give its
 * address to another, so `check` is v8_check of two things that the namer can read again: the
 * evidence that each kind names below, and the function's identity, which V8 never gives out twice.
 */
enum v8_frame_kind {
    /* `detail` is the interpreter's offset from the tagged BytecodeArray, whose address is the
     * evidence. */
    V8_INTERPRETED,

    /* `detail` is an address in the function's code. The instructions there are the evidence. */
    V8_RUNNING,

    /* The same at a call, with 0 for evidence, which would cost a read for each frame. */
    V8_CALLING,

    /* The place in the function is not known, and the evidence is 0. */
    V8_FUNCTION,

    /* Nothing proves which function it was, so it gets no name. */
    V8_UNPROVEN,
};

/* Offsets are from tagged pointers. */
struct v8_walk_layout {
    uint64_t text_start; /* of the file that holds the builtins */
    uint64_t text_bytes;
    uint32_t isolate_builtins;    /* from the root register; 0 if it is not known */
    uint32_t isolate_collections; /* the same, of the count of full collections */
    uint32_t function_shared;
    uint32_t function_context;
    uint32_t shared_data;
    uint32_t shared_script;
    uint32_t shared_identity; /* the word that v8_identity takes */
    uint32_t script_id;       /* 0 where functions have IDs of their own */
};
_Static_assert(sizeof(struct v8_walk_layout) <= 8 * RUNTIME_LAYOUT_WORDS, "the layout fits");

/* From the frame pointer. */
#define V8_FP_CONTEXT (-8) /* or the marker of a frame that is no function's */
#define V8_FP_FUNCTION (-16)
#define V8_FP_BYTECODE (-32)
#define V8_FP_BYTECODE_OFFSET (-40)

#define V8_TAG 1
#define V8_SMI_SHIFT 32

/* The instructions on both sides of the end of a frame's address. */
struct v8_site {
    uint64_t before;
    uint64_t after;
};

INLINE uint64_t v8_site_start(uint64_t frame_address)
{
    return frame_address + 1 - sizeof(uint64_t);
}

INLINE bool v8_is_object(uint64_t word)
{
    return (word & 0xffff800000000007) == V8_TAG;
}

INLINE uint64_t v8_mix(uint64_t first, uint64_t second)
{
    uint64_t mixed = first * 0x9e3779b97f4a7c15;

    return (mixed ^ mixed >> 32 ^ second) * 0xd6e8feb86659fd93;
}

INLINE uint32_t v8_check(uint64_t first, uint64_t second)
{
    return (uint32_t)(v8_mix(first, second) >> 32);
}

/* Since V8 12 the word starts with a unique ID. Before, it ends with the function's number in its
 * script, and the script has the ID. */
INLINE uint32_t v8_identity(uint64_t word, bool has_own_id, uint64_t script_id)
{
    return has_own_id ? (uint32_t)word : v8_check(script_id, word >> 32);
}
