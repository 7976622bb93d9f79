/* A profile's moments, as writers need them. */
#pragma once

#include "profile/profile.h"

void timeline_sort(struct profile *profile);

/* A copy of the moments by time. Caller frees. */
struct profile_moment *timeline_in_order(const struct profile *profile);

/* How many moments each sample has. Caller frees. */
uint32_t *timeline_counts(const struct profile *profile);

/* Share number `part` of `parts` nearly equal ones that add up to `value`, which is not negative.
 */
static inline int64_t timeline_share(int64_t value, int64_t part, int64_t parts)
{
    return value / parts + (part < value % parts);
}
