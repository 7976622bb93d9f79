#include "agent/heap/heap_totals.h"

#include "profile/levels.h"
#include "profile/merge.h"
#include "profile/streams.h"

/* Pieces share most of what they hold, so only the sum itself can tell its size. */
static void keep_within_limit(struct heap_totals *totals)
{
    if (totals->merged_bytes <= HEAP_TOTALS_MAX_BYTES)
        return;
    profile_free(heap_totals_copy(totals));
    if (totals->merged_bytes > HEAP_TOTALS_MAX_BYTES)
        heap_totals_free(totals);
}

/* The mergers here cannot fail: they have no filter, and every heap has the same sample types. */
void heap_totals_add(struct heap_totals *totals, const struct profile *piece)
{
    if (!profile_has_levels(piece)) {
        heap_totals_free(totals);
        return;
    }

    AUTO_STREAM_VIEW struct profile *heap =
        stream_view_new(piece, streams_find(piece, TYPE_INUSE_SPACE));

    keep_within_limit(totals);
    if (!totals->merger)
        totals->merger = profile_merger_new(NULL);
    error_free(profile_merger_add(totals->merger, heap));
    if (profile_sample_count(heap))
        totals->merged_bytes += profile_memory_bytes(piece);
}

struct profile *heap_totals_copy(struct heap_totals *totals)
{
    if (!totals->merger)
        return NULL;

    struct profile *sum = profile_merger_take(totals->merger);

    totals->merged_bytes = profile_memory_bytes(sum);
    error_free(profile_merger_add(totals->merger, sum));
    return sum;
}

void heap_totals_free(struct heap_totals *totals)
{
    if (totals->merger)
        profile_merger_free(totals->merger);
    *totals = (struct heap_totals){0};
}
