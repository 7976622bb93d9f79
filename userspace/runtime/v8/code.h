/* Finds which functions a frame runs, and where each one is in its script. */
#pragma once

#include "runtime/v8/heap.h"

#define V8_NO_POSITION (-1)

struct v8_calls {
    bool is_compiled;
    size_t count;
    struct v8_call {
        uint64_t shared; /* a SharedFunctionInfo */
        int32_t position;
    } calls[RUNTIME_MAX_INLINED]; /* the most deeply inlined first */
};

/* Returns false unless the objects are still those that the walker saw. */
bool v8_frame_calls(const struct v8_heap *heap, const struct runtime_frame *frame,
                    struct v8_calls *out);

/* Where the function's script is kept: the Script, or 0. */
uint64_t v8_shared_script(const struct v8_heap *heap, uint64_t shared);
