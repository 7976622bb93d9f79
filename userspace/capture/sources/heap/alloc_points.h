/* The breakpoints in the target's allocators, and the table that tells BPF what each one means.
 *
 * All the files that are known at one time share one uprobe event, a batch. So the cost in
 * descriptors is one for each thread and batch, however many functions there are. */
#pragma once

#include "capture/sources/heap/alloc_files.h"
#include "capture/sources/probe/probe_points.h"

/* Set the first three, and zero the rest. */
struct alloc_points {
    const struct source_setup *setup;
    int program_fd;
    int table_fd;

    VEC(struct alloc_batch *) batches;
    struct alloc_batch *pending; /* a helper is setting its breakpoints; or NULL */
    size_t point_count;
};

/* Probes the files that are wanted and not probed yet. After a failure they are not wanted.
 * `only_pids` must outlive `points`; with NULL the whole target is probed.
 *
 * Without `ready` it waits. Otherwise the batch is pending, and `ready` is activated when
 * alloc_points_finish can end that. No other batch may be begun meanwhile. */
MUST_USE struct error *alloc_points_insert(struct alloc_points *points, struct alloc_files *files,
                                           const struct id_list *only_pids, struct event *ready);

/* Does nothing unless a pending batch is ready. */
MUST_USE struct error *alloc_points_finish(struct alloc_points *points);

/* A file of the last batch: its allocator, if it has one. */
const char *alloc_points_newest_path(const struct alloc_points *points);

void alloc_points_remove(struct alloc_points *points);

MUST_USE struct error *alloc_points_follow(struct alloc_points *points);
void alloc_points_note_event(struct alloc_points *points, const struct process_event *event);
