/* Restates a sum of several sampling rates at the fastest, for readers that only count samples. */
#pragma once

#include "profile/profile.h"

#define AUTO_EVEN_RATE AUTO(even_rate_release)

/* The same CPU times, with counts and moments in proportion to them. It borrows from `profile`.
 * NULL where there is one rate already, or where it would take over a million more moments. */
struct profile *even_rate_new(const struct profile *profile);
void even_rate_release(struct profile **even);
