/* Puts PHP's frames among the native ones.
 *
 * A run is the user functions that one call of the interpreter's loop is executing, and stands
 * below that call. An internal function stands below what called it: the loop, the JIT's code, or
 * zend_call_function. Frames whose place is in doubt get RUNTIME_DEPTH_UNKNOWN. */
#pragma once

#include "runtime/php/build.h"

void php_calls_place(const struct php_build *build, uint64_t load_bias,
                     struct runtime_stack *stack);
