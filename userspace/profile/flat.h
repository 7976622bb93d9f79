/* A profile as one run of bytes, for another process of this same program. It is the tables as they
 * lie in memory, so it loses nothing, and is neither checked nor fit for a disk. */
#pragma once

#include "base/bytes.h"
#include "profile/profile.h"

void profile_flatten(const struct profile *profile, struct bytes *out);
struct profile *profile_unflatten(struct span flat);
