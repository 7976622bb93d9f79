/* The heap of one process that was killed for lack of memory, within a profile of many. */
#pragma once

#include "base/u64_map.h"
#include "profile/profile.h"

/* The process's samples of the heap stream, which the caller owns. NULL where the profile has no
 * reading of the heaps, or the process holds nothing in it. */
struct profile *last_heap_select(const struct profile *profile, uint32_t pid);

/* Adds the PIDs for which that gives a profile to `out`, as keys. */
void last_heap_list_holders(const struct profile *profile, struct u64_map *out);

/* The start of a message about it. Caller frees. */
char *last_heap_describe_kill(uint32_t pid, const char *comm);
