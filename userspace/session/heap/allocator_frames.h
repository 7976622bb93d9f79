/* A heap profile's leaf is the function that called the allocator, as in pprof's. */
#pragma once

#include "profile/profile.h"

/* How many frames at the leaf of a named stack are an allocator's or our sampler's. It leaves at
 * least one. */
size_t allocator_frames_count(const struct profile *profile, struct profile_stack stack);
