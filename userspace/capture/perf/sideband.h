/* Turns perf's side-band records, from one ring for each CPU, into one stream in time order. */
#pragma once

#include <stdint.h>

#include "base/bytes.h"
#include "capture/perf/task_table.h"

struct sideband_ring {
    struct perf_event_mmap_page *header; /* the data follows, from the next page on */
    uint64_t last_time_ns;
};

struct queued_record {
    struct side_record record; /* owns the region's name */
    uint64_t arrival;
};

/* A zeroed one is empty. */
struct sideband {
    VEC(struct queued_record) queue;
    struct task_table *tasks; /* hears of each record as it is delivered; or NULL */
    uint64_t arrivals;
    bool is_sorted;
    uint64_t lost_count;
    uint64_t throttle_count;
};

/* Sets the record layout and the clock, which every event that writes to a ring must share. */
void sideband_set_format(struct perf_event_attr *attr);

/* Asks for the records that this module reads. */
void sideband_request_records(struct perf_event_attr *attr);

/* Empties a ring into the queue. */
void sideband_collect(struct sideband *sideband, struct sideband_ring *ring);

void sideband_note_loss(struct sideband *sideband, uint64_t since_ns);

/* Hands over the queued events up to `until_ns`: a time from before all rings were last collected.
 * Later ones wait, since an event that led to them may have reached its ring after we looked. */
void sideband_deliver(struct sideband *sideband, uint64_t until_ns,
                      void (*receive)(void *context, const struct process_event *event),
                      void *context);

void sideband_free(struct sideband *sideband);
