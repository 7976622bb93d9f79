/* Names a frame from its code object. */
#pragma once

#include "runtime/python/object.h"

/* A process's state. A zeroed one is empty. */
struct python_process {
    struct python_types types;
};

bool python_name_frame(void *state, const struct runtime_target *target,
                       const struct runtime_frame *frame, struct runtime_names *out);
