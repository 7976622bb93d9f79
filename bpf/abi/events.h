/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* How the collector steers the programs of sampled events. */
#pragma once

#include "abi/sample.h"

struct event_state {
    uint64_t passed_over;  /* since the last sample, with a period */
    uint64_t odds_log2;    /* with an interval: one run in 2^this is drawn */
    uint64_t paid_ns;      /* when the samples so far would have been due */
    uint64_t nested_count; /* runs that found the working memory in use */
    uint64_t nested_weight;
};

/* One for each CPU, alone in its cache lines. */
struct event_cpu {
    uint64_t is_on;
    uint64_t depth; /* of programs that have begun and not ended */
    uint64_t ended; /* runs that had the working memory */
    struct event_state events[MAX_SAMPLED_EVENTS];
    uint64_t padding[5];
};
ASSERT_SIZE(struct event_cpu, 384);
