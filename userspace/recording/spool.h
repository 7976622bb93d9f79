/* Makes an input one that can be read twice, and at any offset. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

/* Gives a file that holds `head` and then the rest of `fd`, for the caller to close. That is `fd`'s
 * own file if it begins with `head`, and otherwise a temporary one without a name. */
MUST_USE struct error *spool_input(int fd, struct span head, int *out);
