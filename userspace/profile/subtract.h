/* The difference of two profiles as one, the way that pprof's -diff_base makes it. */
#pragma once

#include "profile/profile.h"

/* `profile`, and the samples of `base` negated and labelled pprof::base=true. Unless `is_raw`, each
 * of the base's types is first scaled to the profile's total. It has no timeline. */
MUST_USE struct error *profile_subtract(const struct profile *profile, const struct profile *base,
                                        bool is_raw, struct profile **out);
