/* The names of threads and the identity of processes, which a perf sample does not carry.
 *
 * The table knows only the present. So side-band records and samples come to it in time order. */
#pragma once

#include "base/u64_map.h"
#include "capture/perf/side_record.h"

#define TASK_TABLE_MAX_TASKS (1 << 20)

struct task {
    uint32_t pid;
    uint32_t tid;
    char comm[COMM_BYTES]; /* empty where no record has told it */
    uint64_t exited_ns;    /* 0 while it runs */

    /* The rest is set in a process's leader, whose `tid` is its `pid`. */
    uint64_t image;        /* as in struct sample */
    uint64_t entry_sp;     /* the stack pointer with which it started, or 0 */
    uint32_t live_threads; /* of those that the table has met */
    bool is_introduced;    /* for the table's user; false in each new image */
};

/* A zeroed one is empty. A task is forgotten some time after its exit. */
struct task_table {
    struct u64_map by_tid;
    uint64_t images;
    size_t exits_since_sweep;
    struct task overflow; /* stands in for each task past the limit */
};

/* Returns true where the record is the exit of its process's last known thread. */
bool task_table_apply(struct task_table *table, const struct side_record *record);

/* Adds the task if it is new. Valid until the next task_table_apply. */
struct task *task_table_get(struct task_table *table, uint32_t pid, uint32_t tid);

void task_table_free(struct task_table *table);
