/* Which of a profile's values a reader wants to see. */
#pragma once

#include "profile/profile.h"

const char *profile_type_name(const struct profile *profile, size_t index);

/* The default type's value, else the last; but CPU time is shown as the samples that it was made
 * from, as long as they were all taken at one rate. The profile has a sample type. */
size_t profile_default_index(const struct profile *profile);

/* The CPU time that each sample stands for. It is 0 where rates were mixed, or where the profile
 * does not have both `samples` and `cpu`. */
int64_t profile_tick_ns(const struct profile *profile);

/* Whether it is a sum of CPU profiles that were sampled at different rates. */
bool profile_has_mixed_rates(const struct profile *profile);

/* Which value counts the samples: `samples` where that type exists, else the default type, else
 * the last. The profile has a sample type. */
size_t profile_count_index(const struct profile *profile);

/* The value of the sample type `name`, or with NULL the default. The error lists the profile's
 * types. */
MUST_USE struct error *profile_value_index(const struct profile *profile, const char *name,
                                           size_t *out);

int64_t profile_value_total(const struct profile *profile, size_t index);

/* The total without signs, which is what a share is of: a difference's values may add up to 0. */
int64_t profile_value_magnitude(const struct profile *profile, size_t index);

/* The samples behind the profile; its stacks, where it was read from a file that has no count. */
uint64_t profile_samples_taken(const struct profile *profile);
