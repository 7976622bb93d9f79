/* The events to sample in place of the clock. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "abi/sample.h"
#include "event/spec.h"

struct sampled_event {
    struct event_spec spec;
    uint64_t period; /* 0: at the capture's frequency */
    bool is_raw_tracepoint;
};

struct event_config {
    size_t count;
    struct sampled_event items[MAX_SAMPLED_EVENTS]; /* empty until they are looked up */

    /* What the flags gave. */
    const char *lists[MAX_SAMPLED_EVENTS];
    size_t list_count;
    uint64_t period;
};
