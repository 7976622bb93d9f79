/* Names a frame from its code object. */
#pragma once

#include "runtime/runtime.h"

bool python_name_frame(void *state, const struct runtime_target *target,
                       const struct runtime_frame *frame, struct runtime_names *out);
