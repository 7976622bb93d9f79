/* Names a frame from its code object. */
#pragma once

#include "runtime/python/qualname.h"

/* A process's state. A zeroed one is empty. */
struct python_process {
    struct python_types types;
    struct python_qualnames qualnames;
};

bool python_name_frame(void *state, const struct runtime_target *target,
                       const struct runtime_frame *frame, struct runtime_names *out);
