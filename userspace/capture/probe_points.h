/* A probe's breakpoints. Each is a perf event, so it goes with our last descriptor of it, however
 * we end, and needs no tracefs. */
#pragma once

#include "base/error.h"
#include "capture/config.h"

/* A zeroed one has none. */
struct probe_points {
    int fds[PROBE_MAX_OFFSETS];
    size_t len;
};

/* Says so where the kernel lacks this kind of probe. It needs no privileges. */
MUST_USE struct error *probe_points_check(const struct probe_config *probe);

/* After a failure there are none. */
MUST_USE struct error *probe_points_insert(struct probe_points *points,
                                           const struct capture_config *config, int program_fd);
void probe_points_remove(struct probe_points *points);
