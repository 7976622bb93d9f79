/* Says which events a sample counts for, and how much.
 *
 * Mostly that is its own event and its period. A sample that carries counters, as with
 * `-e '{a,b}:S'`, counts for each of them by what it has gained since the last one. */
#pragma once

#include "capture/perf/record.h"
#include "recording/perf_file.h"

struct sample_count {
    const struct recorded_event *event;
    uint64_t weight;
};

/* A zeroed one is at the start of a file. */
struct sample_counts {
    VEC(struct sample_count) list; /* of the last sample */
    struct u64_map values_by_id;
};

/* Sets `list`. Each CPU's samples have to come in order. */
void sample_counts_take(struct sample_counts *counts, const struct perf_file *file,
                        const struct recorded_event *event, const struct sample_record *sample);

void sample_counts_free(struct sample_counts *counts);
