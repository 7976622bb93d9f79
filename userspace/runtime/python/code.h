/* Names a frame from its code object. */
#pragma once

#include "runtime/runtime.h"

enum python_type {
    PYTHON_TYPE_CODE,
    PYTHON_TYPE_STRING,
    PYTHON_TYPE_BYTES,
    PYTHON_TYPE_COUNT,
};

/* A process's state: where its built-in types have been met, or 0. They never move. */
struct python_types {
    uint64_t addresses[PYTHON_TYPE_COUNT];
};

bool python_name_frame(void *state, const struct runtime_target *target,
                       const struct runtime_frame *frame, struct runtime_names *out);
