/* A clock event on each of some CPUs, which ticks as tick_plan.h says. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct event_base;
struct clocks;

/* `attr` is a stopped cpu-clock or task-clock, whose period becomes the mean one. A tick runs
 * the BPF program, or writes a sample where `program_fd` is -1. */
MUST_USE struct error *clocks_new(struct event_base *loop, const struct perf_event_attr *attr,
                                  int program_fd, struct clocks **out);
void clocks_free(struct clocks *clocks);

/* `ring_fd` takes the samples, and word of throttling. */
MUST_USE struct error *clocks_add_cpu(struct clocks *clocks, uint32_t cpu, int ring_fd);

/* Of a clock event whose `read_format` is 0 or RECORD_FORMAT_LOST. */
struct clock_reading {
    uint64_t counted_ns;
    uint64_t lost; /* samples for which the ring had no room */
};

struct clock_reading clock_reading_take(int fd);
uint64_t clocks_read_lost(const struct clocks *clocks);

/* These two do nothing with NULL. */
void clocks_remove_cpu(struct clocks *clocks, uint32_t cpu);
void clocks_set_running(struct clocks *clocks, bool is_running);
