/* Finds which functions a frame runs, and where each one is in its script. */
#pragma once

#include "runtime/v8/heap.h"

#define V8_NO_POSITION (-1)

/* A SourcePosition has a bit for "not JavaScript", then these two, each plus one. */
static inline int32_t v8_position_in_script(uint64_t position)
{
    return position & 1 ? V8_NO_POSITION : (int32_t)(position >> 1 & 0x3fffffff) - 1;
}

static inline int32_t v8_position_inlining(uint64_t position)
{
    return (int32_t)(position >> 31 & 0xffff) - 1;
}

static inline uint64_t v8_position(int32_t in_script, int32_t inlining)
{
    return (uint64_t)(((uint32_t)in_script + 1) & 0x3fffffff) << 1 |
           (uint64_t)(((uint32_t)inlining + 1) & 0xffff) << 31;
}

/* The code that holds a frame's address. */
struct v8_code {
    uint64_t object;
    uint64_t start; /* of its instructions */
    uint32_t size;
    uint32_t kind;
    uint64_t offset; /* of the address */
};

struct v8_calls {
    bool is_compiled;
    bool may_hide_callees; /* the instruction may be that of a call inlined into the first */
    size_t count;
    struct v8_call {
        uint64_t shared; /* a SharedFunctionInfo */
        int32_t position;
        int32_t last_position;    /* it is at one of the two, or between them */
    } calls[RUNTIME_MAX_INLINED]; /* the most deeply inlined first */
};

/* Returns false unless the objects are still those that the walker saw. */
bool v8_frame_calls(const struct v8_heap *heap, const struct runtime_frame *frame,
                    struct v8_calls *out);

/* Where the function's script is kept: the Script, or 0. */
uint64_t v8_shared_script(const struct v8_heap *heap, uint64_t shared);
