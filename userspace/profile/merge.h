/* Adds profiles up. A file's frames merge wherever each profile had the file loaded. */
#pragma once

#include "profile/filter.h"
#include "profile/profile.h"

struct profile_merger;

/* `filter` is borrowed, and may be NULL. */
struct profile_merger *profile_merger_new(const struct profile_filter *filter);
void profile_merger_free(struct profile_merger *merger);

/* Refuses a profile whose sample types differ from those before it. */
MUST_USE struct error *profile_merger_add(struct profile_merger *merger,
                                          const struct profile *profile);

/* The sum, which the caller owns. The merger starts anew. */
struct profile *profile_merger_take(struct profile_merger *merger);

/* The part of a mapping's start that tells it from others: 0 for a file or the kernel, whose code
 * is the same wherever it is loaded. */
uint64_t profile_mapping_fixed_start(const struct profile *profile, uint32_t mapping);
