/* A probe's breakpoints. They belong to perf events, so they go with our descriptors, however we
 * end. Where the target is a list of tasks, they are set only in those. */
#pragma once

#include "capture/bpf/source.h"
#include "capture/sources/probe/probe_primer.h"
#include "capture/sources/probe/probe_tasks.h"
#include "capture/sources/probe/uprobe_event.h"

/* Set the first two, or five, and zero the rest. */
struct probe_points {
    const struct source_setup *setup;
    int program_fd;

    /* These stand in for `--probe`, and are borrowed. The target must then be a list of tasks. */
    const struct uprobe_places *places;
    const char *title;               /* what messages begin with */
    const struct id_list *only_pids; /* a part of the target, or NULL for all of it */

    bool are_inserted;
    int fds[PROBE_MAX_OFFSETS]; /* of the kernel's function, of every process, or of one thread */
    size_t len;
    struct uprobe_event event; /* for any other target */
    struct probe_primer primer;
    struct probe_tasks tasks;
    struct event *pin_timer;
    struct u64_map in_exec; /* the target's processes that have not mapped their new program yet */
    bool has_warned_of_pins;
    bool has_warned_of_exec;
};

/* Says so where the kernel lacks this kind of probe. It needs no privileges. */
MUST_USE struct error *probe_points_check(const struct probe_config *probe);

/* For `places`, while the loop runs: a helper does the part of probe_points_insert that may wait.
 * Call that once `primer.awaited_count` is 0, at which `ready` is activated. */
MUST_USE struct error *probe_points_prepare(struct probe_points *points, struct event *ready);

/* After a failure there are none. */
MUST_USE struct error *probe_points_insert(struct probe_points *points);
void probe_points_remove(struct probe_points *points);

/* The target has gained a process that is not the child of another. */
MUST_USE struct error *probe_points_follow(struct probe_points *points);

void probe_points_note_event(struct probe_points *points, const struct process_event *event);
