/* Finds numbers in V8's machine code, for the architecture that we are built for. Each function
 * gives 0 where the code is not as it expects. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"

/* The offset of the member that a getter returns. */
uint32_t v8_getter_offset(struct span code);

/* The offset of the member whose address a function passes on, if that is all that it does. */
uint32_t v8_passed_offset(struct span code);

/* The offset of the 32-bit member that a function raises by one, if there is just one. */
uint32_t v8_counter_offset(struct span code);

/* From the root register, where the builtin that calls C++ notes its frame pointer. */
uint32_t v8_exit_fp_offset(struct span code);

/* From the start of `code` to the target of the conditional branch there. */
int64_t v8_branch_distance(struct span code);

/* Whether `code` starts with the instruction by which an epilogue gives up its frame. */
bool v8_leaves_frame(struct span code);
