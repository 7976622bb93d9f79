/* Matches a sample's Python frames to the native calls of the interpreter's loop. */
#pragma once

#include "runtime/place.h"

/* Takes the walker's marks out of the frames, and gives each of the rest its depth, or
 * RUNTIME_DEPTH_UNKNOWN. The process runs CPython 3.`minor`. */
void python_place(const struct loop_code *loop, uint64_t load_bias, unsigned minor,
                  struct runtime_stack *stack);
