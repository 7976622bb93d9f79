/* Most Go functions begin by checking their stack. One that fails the check starts over, after the
 * runtime has grown the stack or run another goroutine. So only the instruction after the check
 * runs once for each call. The stack pointer and the arguments are there as they were at entry. */
#pragma once

#include "base/bytes.h"

#define STACK_CHECK_MAX_BYTES 64

/* How many bytes of `code`, the start of a function, may run twice in one call. */
size_t stack_check_bytes(struct span code);
