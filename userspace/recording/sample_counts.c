#include "recording/sample_counts.h"

#include <stdlib.h>
#include <sys/param.h>

static void add(struct sample_counts *counts, const struct recorded_event *event, uint64_t weight)
{
    VEC_PUSH(&counts->list, {event, MIN(weight, INT64_MAX)});
}

void sample_counts_take(struct sample_counts *counts, const struct perf_file *file,
                        const struct recorded_event *event, const struct sample_record *sample)
{
    const struct perf_event_attr *attr = &event->attr;
    struct sample_counter counter;

    counts->list.len = 0;
    if (!sample->counters.len || !(attr->read_format & PERF_FORMAT_ID)) {
        add(counts, event, recorded_event_has_periods(event) ? sample->period : 1);
        return;
    }
    for (size_t i = 0; sample_record_counter(attr, sample, i, &counter); i++) {
        const struct recorded_event *member = u64_map_get(&file->events_by_id, counter.event_id);
        uint64_t *last = u64_map_get(&counts->values_by_id, counter.event_id);

        if (!member)
            continue;
        if (!last) {
            last = xcalloc(1, sizeof(*last));
            u64_map_put(&counts->values_by_id, counter.event_id, last);
        }
        if (counter.value > *last)
            add(counts, member, counter.value - *last);
        *last = counter.value;
    }
}

void sample_counts_free(struct sample_counts *counts)
{
    U64_MAP_FOR_EACH(slot, &counts->values_by_id)
        free(slot->value);
    u64_map_free(&counts->values_by_id);
    VEC_FREE(&counts->list);
}
