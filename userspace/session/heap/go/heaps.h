/* Adds the heap profiles that Go processes keep of themselves to a session's readings.
 *
 * Go holds the stacks and their totals, so they are read anew each time. All that is kept here
 * between readings is how many allocations of each bucket have been counted, and the last levels,
 * which stand in for a read that fails. The work is a queue, of which each turn of the loop does
 * one process. */
#pragma once

#include "base/notice.h"
#include "capture/config.h"
#include "process/process_table.h"
#include "session/frames/builder.h"

struct event_base;
struct go_heaps;
struct go_watch;

/* All of it is borrowed. */
struct go_heaps_config {
    struct go_watch *watch;
    struct process_table *processes;
    const struct capture_config *capture;
    const struct notice_sink *notices;
};

/* With no `watch` it returns NULL, with which the other functions do nothing. */
struct go_heaps *go_heaps_new(struct event_base *loop, const struct go_heaps_config *config);
void go_heaps_free(struct go_heaps *heaps);

/* Looks at the processes that run already. In an agent, what those have allocated so far is left
 * out of the sums. */
void go_heaps_begin(struct go_heaps *heaps);

void go_heaps_note_event(struct go_heaps *heaps, const struct process_event *event);

/* Adds each process's levels, and its allocations since the last call. The builder is kept from
 * finishing until they are in. */
void go_heaps_read(struct go_heaps *heaps, struct builder *builder);

/* Forgets the processes that have ended, but for those that the next reading has to show. */
void go_heaps_sweep(struct go_heaps *heaps);

/* Counts the processes whose heap a reading has lacked, wholly or in part. */
uint64_t go_heaps_count_missing(const struct go_heaps *heaps);
