/* A run's counters, and the JSON that --stats writes. */
#pragma once

#include "base/error.h"
#include "capture/measures.h"
#include "session/stats.h"

struct run_stats {
    struct session_stats session;
    struct measures measures;
    uint32_t frequency_hz; /* 0 where no rate applies */
    uint64_t start_ns;     /* CLOCK_MONOTONIC */
    uint64_t cpu_ns;
    uint64_t peak_rss_bytes;
};

/* The CPU time so far of this process and of the children that it has reaped. */
uint64_t run_stats_read_cpu_ns(void);

uint64_t run_stats_read_peak_rss_bytes(void);

uint64_t run_stats_lost(const struct session_stats *stats);

/* Of the stored samples, from 0 to 1; 0 where there are none. */
double run_stats_whole_share(const struct session_stats *stats);

MUST_USE struct error *run_stats_write(const struct run_stats *stats, const char *path);
