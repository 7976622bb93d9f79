/* Several files, read as one profile. */
#pragma once

#include "base/notice.h"
#include "profile/filter.h"
#include "profile/profile.h"

/* Reads the files, keeps what passes `filter` (or all, with NULL), and adds them up. A result with
 * no samples is an error. "-" is stdin. */
MUST_USE struct error *inputs_read(const char *const *paths, size_t count,
                                   const struct profile_filter *filter,
                                   const struct notice_sink *notices, struct profile **out);
