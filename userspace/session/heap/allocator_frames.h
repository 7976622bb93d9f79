/* A heap profile's leaf is the function that called the allocator, as in pprof's. */
#pragma once

#include "profile/profile.h"

/* Takes an allocator's functions out of the calls that were inlined at a location. */
void allocator_frames_drop_inlined(const struct profile *profile,
                                   struct profile_location *location);

/* How many frames at the leaf of a named stack are an allocator's or our sampler's. It leaves at
 * least one. */
size_t allocator_frames_count(const struct profile *profile, struct profile_stack stack);

/* Whether the stack is that of a Go runtime which maps its own memory, as it does through the C
 * library in a program with cgo. Go's own profile tells what that memory holds. */
bool allocator_frames_are_gos(const struct profile *profile, struct profile_stack stack);
