#include "profile/last_heap.h"

#include <inttypes.h>

#include "profile/levels.h"
#include "profile/merge.h"
#include "profile/streams.h"
#include "profile/values.h"

struct profile *last_heap_select(const struct profile *profile, uint32_t pid)
{
    if (!levels_are_read(profile))
        return NULL;

    AUTO_STREAM_VIEW struct profile *heap =
        stream_view_new(profile, streams_find(profile, TYPE_INUSE_SPACE));
    AUTO_FREE char *number = xasprintf("%" PRIu32, pid);
    struct profile_filter *filter = profile_filter_new();
    struct profile_merger *merger = profile_merger_new(filter);
    AUTO_ERROR struct error *error =
        profile_filter_add(filter, "pid", number) ?: profile_merger_add(merger, heap);
    AUTO_PROFILE struct profile *own = profile_merger_take(merger);

    profile_merger_free(merger);
    profile_filter_free(filter);
    return !error && profile_value_total(own, own->sample_types.len - 1) ? TAKE(own) : NULL;
}

void last_heap_list_holders(const struct profile *profile, struct u64_map *out)
{
    for (uint32_t i = 0; levels_are_read(profile) && i < profile_sample_count(profile); i++) {
        if (!profile_values(profile, i)[profile->sample_types.len - 1])
            continue;

        const struct profile_label *pid =
            profile_find_label(profile, profile_sample(profile, i).labels, "pid");

        if (pid && pid->number)
            u64_map_put(out, (uint64_t)pid->number, out);
    }
}

char *last_heap_describe_kill(uint32_t pid, const char *comm)
{
    return xasprintf("%s (PID %" PRIu32 ") was killed for lack of memory", comm, pid);
}
