/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What V8's walker and its namer share. */
#pragma once

#include "abi/runtime.h"

/* Each check is of something that the namer can read again, and that a collection of garbage
 * changes if it moves the object or gives its place to another. */
enum v8_frame_kind {
    /* `object` is a SharedFunctionInfo, `detail` the interpreter's offset from its tagged
     * BytecodeArray, and `check` is of that array's address. */
    V8_INTERPRETED,

    /* `object` is a SharedFunctionInfo, `detail` an address in its code, and `check` is of the
     * instructions there. */
    V8_RUNNING,

    /* The same at a call, with no check, which would cost a read for each frame. Code would have to
     * be made again, for a function at the same address and with a call at the same address. */
    V8_CALLING,

    /* As V8_RUNNING, in an epilogue, where nothing tells the function. `object` is the
     * return address, which only makes the frame more distinct. */
    V8_EPILOGUE,

    /* `object` is a SharedFunctionInfo whose place is not known, and `check` is of its script and
     * its number in that. */
    V8_FUNCTION,
};

/* Offsets are from tagged pointers. */
struct v8_walk_layout {
    uint64_t text_start; /* of the file that holds the builtins */
    uint64_t text_bytes;
    uint32_t isolate_builtins; /* from the root register; 0 if it is not known */
    uint32_t function_shared;
    uint32_t function_context;
    uint32_t shared_data;
    uint32_t shared_script;
    uint32_t shared_number;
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

INLINE uint32_t v8_check(uint64_t first, uint64_t second)
{
    uint64_t mixed = first * 0x9e3779b97f4a7c15;

    return (uint32_t)((mixed ^ mixed >> 32 ^ second) * 0xd6e8feb86659fd93 >> 32);
}
