/* What counters that may have shared the hardware add up to. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* As read() gives it with both of the PERF_FORMAT_TOTAL_TIME flags. */
struct reading {
    uint64_t value;
    uint64_t enabled_ns;
    uint64_t running_ns;
};

/* A zeroed one is empty. */
struct count {
    uint64_t raw;
    uint64_t enabled_ns;
    uint64_t running_ns;
    double scaled;      /* the estimate for the places that were counted at all */
    uint64_t missed_ns; /* the enabled time of the others */
};

/* Joins the counters of one thread on several kinds of core. Each is enabled for all of the
 * thread's time, and runs for a part of it. */
void reading_join(struct reading *sum, struct reading part);

/* Adds one thread or CPU. */
void count_add(struct count *count, struct reading place);

/* False where there was something to count, but never a free counter. */
bool count_is_known(const struct count *count);

double count_estimate(const struct count *count);

/* For how much of its time it had a counter: from 0 to 1. */
double count_share(const struct count *count);
