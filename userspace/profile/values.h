/* Which of a profile's values a reader wants to see. */
#pragma once

#include "profile/profile.h"

/* The default type's value, else the last; but CPU time is shown as the samples that it was made
 * from. The profile has a sample type. */
size_t profile_default_index(const struct profile *profile);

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

/* The samples behind the profile, or its stacks where no sample type counts them. */
uint64_t profile_samples_taken(const struct profile *profile);
