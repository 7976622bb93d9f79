/* A clock event on each of some CPUs, which runs a BPF program as tick_plan.h says. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct event_base;
struct clocks;

/* `attr` is a stopped cpu-clock or task-clock, whose period becomes the mean one. */
MUST_USE struct error *clocks_new(struct event_base *loop, const struct perf_event_attr *attr,
                                  int program_fd, struct clocks **out);
void clocks_free(struct clocks *clocks);

/* `ring_fd` takes word of throttling. */
MUST_USE struct error *clocks_add_cpu(struct clocks *clocks, uint32_t cpu, int ring_fd);

/* These two do nothing with NULL. */
void clocks_remove_cpu(struct clocks *clocks, uint32_t cpu);
void clocks_set_running(struct clocks *clocks, bool is_running);
