/* The counts of one interval or of some runs, and what follows from them. */
#pragma once

#include "event/counters.h"

/* Welford's sums. A zeroed one is empty. */
struct spread {
    size_t len;
    double mean, squares, min, max;
};

void spread_add(struct spread *spread, double value);
double spread_deviation(const struct spread *spread);

/* The standard error of the mean, in percent of it. */
double spread_error_percent(const struct spread *spread);

struct stat_row {
    const struct event_spec *spec;
    struct counter_state state;
    struct spread value; /* estimates, of the runs in which it had a counter */
    struct spread raw;
    struct spread share;
};

struct stat_result {
    VEC(struct stat_row) rows;
    struct spread elapsed_ns;
    struct spread user_ns, system_ns; /* only of a command that has ended */
    uint64_t interval_end_ns;         /* since the start; 0 in a total */
};

#define AUTO_STAT_RESULT AUTO_VEC

struct stat_rate {
    const char *unit; /* NULL where there is no rate */
    double value;
};

/* Adds a run. `counts` has one for each of `specs`, which must outlive the result. */
void stat_result_add(struct stat_result *result, const struct event_specs *specs,
                     const struct counters *counters, const struct count *counts,
                     uint64_t elapsed_ns);

struct stat_rate stat_result_rate(const struct stat_result *result, const struct stat_row *row);

#define STAT_PER_SECOND "/sec"
