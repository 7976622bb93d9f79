/* Puts a uprobe's breakpoints into chosen processes alone, and into all that those start.
 *
 * The kernel sets a breakpoint in a process while one of its threads has a perf event of the
 * uprobe. So each thread of the target gets one, which its children inherit before their first
 * instruction. The events stay disabled: the program that is attached to one of them runs at every
 * hit.
 *
 * To switch faster, the kernel trades the events of two tasks that have inherited the same ones,
 * and the one that ends first then takes the other's breakpoints with it. Since Linux 6.12 an event
 * can forbid that. Before, a process is safe only once it has an event of its own: a pin. */
#pragma once

#include "base/error.h"
#include "base/id_list.h"
#include "base/u64_map.h"
#include "process/event.h"

/* Set the first two, and zero the rest. */
struct probe_tasks {
    uint64_t event_id;
    int program_fd;

    bool needs_pins;
    VEC(int) fds;
    size_t renewed_count;   /* of those */
    struct u64_map covered; /* the threads that have been given an event */
    struct u64_map pins;    /* by PID */
};

/* An event that only keeps the breakpoints in the thread's process, or -1. */
int probe_tasks_open_event(uint64_t event_id, uint32_t tid);

/* These two return 0 or an errno. A task that has ended is no failure. */
int probe_tasks_add_thread(struct probe_tasks *tasks, uint32_t tid);

/* Sets `*has_grown` if there was a thread without an event, which may have started another. */
int probe_tasks_add_process(struct probe_tasks *tasks, uint32_t pid, bool *has_grown);

/* For a process whose events the kernel has ended. It does what it can. */
void probe_tasks_renew(struct probe_tasks *tasks, uint32_t pid);

/* For a new process of the target. Returns whether the thread that started it was safe. */
bool probe_tasks_pin(struct probe_tasks *tasks, const struct process_event *fork,
                     int64_t clock_offset_ns);
void probe_tasks_unpin(struct probe_tasks *tasks, uint32_t pid);

/* Zeroes it. */
void probe_tasks_free(struct probe_tasks *tasks);
