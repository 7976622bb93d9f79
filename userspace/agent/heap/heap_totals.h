/* The heap profile that pprof's users know from Go: what was allocated since a start, and what was
 * in use at the last reading. */
#pragma once

#include "profile/profile.h"

/* Past this size the sums start again, as they do when a program restarts. */
#define HEAP_TOTALS_MAX_BYTES (8 * MIB)

/* A zeroed one is empty. */
struct heap_totals {
    struct profile_merger *merger;
    size_t merged_bytes; /* at most */
};

/* Takes the heap stream of the next piece. One that has none ends the sums. */
void heap_totals_add(struct heap_totals *totals, const struct profile *piece);

/* A copy, which the caller owns. NULL while it is empty. */
struct profile *heap_totals_copy(struct heap_totals *totals);

void heap_totals_free(struct heap_totals *totals);
