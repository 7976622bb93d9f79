/* Decides what the kernel should walk by itself, and keeps its view of those processes right.
 *
 * A stack copy is the sign that the kernel lacked something. Code and processes that cause several
 * are hot. So at once is a process with a language runtime, whose heap only the kernel sees at the
 * right moment. Whatever is evicted while still hot causes copies again, and so comes back. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "capture/capture.h"
#include "process/process_table.h"
#include "session/stats.h"
#include "session/walk/table_cache.h"

struct hot_code;

/* A walk that userspace has finished. */
struct finished_walk {
    struct process *process;
    const struct captured_sample *sample;
    size_t kernel_walked; /* how many of its user frames the kernel had the rule for */
    bool has_runtime;
    bool outgrew_copy; /* the stack was longer than its copy */
    struct stack_gap huge_frame;
};

struct hot_code *hot_code_new(struct capture *capture, struct process_table *processes,
                              struct table_cache *tables);
void hot_code_free(struct hot_code *hot);

void hot_code_note_walk(struct hot_code *hot, const struct finished_walk *walk);

/* A walk waits for the table of `chunk`. In a burst or for a runtime, the kernel gets each table as
 * it comes, so that the copies shrink long before the first walk is finished. */
void hot_code_note_wait(struct hot_code *hot, struct process *process, uint64_t chunk,
                        uint64_t unmap_count, bool has_runtime);

/* After the process table has had the event. */
void hot_code_note_event(struct hot_code *hot, const struct process_event *event);

/* A table has been read. */
void hot_code_note_table(struct hot_code *hot, uint64_t chunk);

/* Takes processes that have ended out of the kernel. */
void hot_code_sweep(struct hot_code *hot);

void hot_code_read_stats(const struct hot_code *hot, struct session_stats *stats);
