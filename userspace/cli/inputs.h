/* The profiles that a command is given to read. */
#pragma once

#include "profile/filter.h"
#include "profile/profile.h"

/* Reads the files, keeps what passes `filter` (or all, with NULL), and adds them up. A result with
 * no samples is an error. "-" is stdin. */
MUST_USE struct error *inputs_read(const char *const *paths, size_t count,
                                   const struct profile_filter *filter, struct profile **out);
