/* Gives a recording's profile the sample types that the text of `perf script` would give it.
 *
 * A session has room for few types, so it counts and weighs all events alike and tells them apart
 * by the label `event`. They get types of their own afterwards. */
#pragma once

#include "base/intern.h"
#include "capture/measures.h"
#include "format/perf_events.h"
#include "recording/survey.h"

struct event_types {
    struct measures measures; /* for the session */
    VEC(uint32_t) details;    /* by event: its place in `names` */

    /* Of the events that have samples. Those with one name count as one. */
    struct intern numbers;
    VEC(const char *) names;
    struct perf_events events;
};

/* `out` starts zeroed. */
void event_types_find(const struct perf_file *file, const struct survey *survey,
                      struct event_types *out);

/* Changes the types of the session's profile. Returns how many samples have no event any more,
 * since the profile was full. */
uint64_t event_types_apply(struct event_types *types, struct profile *profile);

void event_types_free(struct event_types *types);
