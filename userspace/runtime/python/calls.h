/* Matches a sample's Python frames to the native calls of the interpreter's loop. */
#pragma once

#include "runtime/place.h"

/* Takes the walker's marks out of the frames, and gives each of the rest its depth, or
 * RUNTIME_DEPTH_UNKNOWN. `has_anchors` holds from 3.11; see PYTHON_KIND_CALL. */
void python_place(const struct loop_code *loop, uint64_t load_bias, bool has_anchors,
                  struct runtime_stack *stack);
