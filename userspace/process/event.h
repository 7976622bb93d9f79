/* What the kernel tells us about processes and their code, as it happens. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

/* A file as the kernel names it in a mapping. */
struct inode_id {
    uint64_t device;
    uint64_t number; /* 0 in anonymous memory */
    uint32_t generation;
    bool has_generation;
};

/* Executable memory. */
struct code_region {
    uint64_t start;
    uint64_t end;
    uint64_t file_offset;
    struct inode_id inode;
    const char *name; /* a path as its process sees it, "[vdso]", or a kernel symbol */
    bool is_shared;   /* MAP_SHARED, which no loader uses */
    bool is_moved;    /* an anonymous copy of these bytes of the file; see moved_code.h */
};

/* Whether it is memory that its process has filled, in small pages or in huge ones. */
static inline bool code_region_is_anonymous(const struct code_region *region)
{
    const char *name = region->name;

    if (region->inode.number)
        return text_starts_with(name, "/anon_hugepage") || text_starts_with(name, "/dev/zero");
    return name[0] != '[' || name[1] == 'a'; /* a program may call its own "[anon:NAME]" */
}

enum process_event_type {
    PROCESS_FORK,
    PROCESS_EXEC,
    PROCESS_MAP,
    PROCESS_LEADER_EXIT, /* other threads may live on */
    PROCESS_EVENTS_LOST, /* from this time on */
    KERNEL_CODE_LOAD,
    KERNEL_CODE_UNLOAD,

    /* Only with heap profiles. It may come after the exit. `region.name` is the process's name. */
    PROCESS_OOM_KILL,

    /* Not from the kernel: its first samples may come just before its end, too late for /proc. */
    PROCESS_WORTH_PREPARING,
};

/* Times are the kernel's monotonic clock, as in samples. */
struct process_event {
    enum process_event_type type;
    uint32_t pid;
    uint32_t parent_pid;
    uint32_t parent_tid;
    uint64_t time_ns;
    struct code_region region;
};
