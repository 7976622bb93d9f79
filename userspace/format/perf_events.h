/* The sample types of what perf recorded, the same for its text and for its own file. */
#pragma once

#include "profile/profile.h"

/* Each sample has a value of every type, so many types cost much memory. */
#define PERF_EVENTS_MAX_TYPES 32

struct perf_event_tally {
    uint32_t name; /* string; 0 where it is not known */
    uint64_t sample_count;
};

/* The events that have samples. The first is the default. */
struct perf_events {
    VEC(struct perf_event_tally) list;
    bool lacks_period;
    bool has_weights; /* some period is not 1 */
    uint64_t lost_count;
};

/* Returns whether each event has a type of its own. If not, they are `samples`, and perhaps the sum
 * of the periods. */
bool perf_events_add_types(const struct perf_events *events, struct profile *profile);

/* Tells of lost records, and of samples that the default type leaves out; or "". Caller frees.
 * The loss also becomes a comment of the profile, which outlasts a merge or a conversion. */
char *perf_events_caveat(const struct perf_events *events, struct profile *profile);

/* Whether it has such a comment. Those records are in no total, so their share is not known. */
bool perf_events_were_lost(const struct profile *profile);
