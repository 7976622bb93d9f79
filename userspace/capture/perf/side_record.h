/* Parses side-band records: those that tell of tasks, of their code, and of records lost. */
#pragma once

#include "abi/sample.h"
#include "capture/perf/record.h"
#include "process/event.h"

enum side_record_type {
    SIDE_MAP,        /* executable memory of a process */
    SIDE_KERNEL_MAP, /* the kernel's image or a module, as perf writes them into a file */
    SIDE_KERNEL_CODE_LOAD,
    SIDE_KERNEL_CODE_UNLOAD,
    SIDE_FORK, /* of a process or a thread */
    SIDE_EXEC,
    SIDE_RENAME,
    SIDE_EXIT,
    SIDE_LOST,         /* the ring was full */
    SIDE_LOST_SAMPLES, /* the hardware dropped some; or perf's own total, at the end of a file */
    SIDE_THROTTLE,
};

struct side_record {
    enum side_record_type type;
    struct record_origin origin;
    uint32_t pid; /* 0 for a task outside the event's PID namespace */
    uint32_t tid;
    uint32_t parent_pid;
    uint32_t parent_tid;
    bool was_running; /* a fork that perf made up, for a task that ran before it began */
    char comm[COMM_BYTES];
    uint64_t lost_count;

    /* Where a record names no inode, a file's number is a hash of its build ID or else its name.
     * The name may end in " (deleted)". */
    struct code_region region;
    struct span build_id;
};

/* Returns false for a record of another type, or one that is too short. */
bool side_record_parse(const struct perf_event_attr *attr, struct span record,
                       struct side_record *out);

/* Returns false where the process table has no use for the record, as for a thread's fork. A loss
 * is left to the caller, who knows since when records may be missing. */
bool side_record_to_event(const struct side_record *record, struct process_event *out);
