/* What is known of each Go process, and the queue of work on them. Private to this folder. */
#pragma once

#include "session/heap/go/heaps.h"
#include "session/heap/go/stacks.h"

struct go_heap {
    struct sample head; /* for its labels */
    struct bytes cgroup_names;
    char *executable;
    uint64_t handler;
    struct mapping *mapping; /* held; or NULL */
    struct go_file *file;    /* likewise */
    struct u64_list counted; /* for each bucket from the oldest on, its allocations so far */
    struct go_profile last_levels;
    uint64_t listing; /* the last that had it */
    bool needs_baseline;
    bool has_place;
    bool is_missing; /* it has been counted as such */
    bool is_gone;

    /* Of a process that has ended. Its records become `profile` as soon as its file is known. */
    bool has_ended;
    bool was_killed;
    bool lacks_idle_buckets;
    bool has_all_records;
    bool is_parsed;
    bool is_kept; /* for the next reading */
    struct bytes records;
    struct go_profile profile;
};

enum stage {
    STAGE_INSPECT,
    STAGE_READ,
    STAGE_WRITE
};

/* Without a builder it only prepares the process. Without an image it ends a reading. */
struct task {
    uint64_t image;
    struct builder *builder;
};

struct oom_kill {
    uint32_t pid;
    uint64_t time_ns;
};

struct go_heaps {
    struct go_heaps_config config;
    struct go_files *files;
    struct u64_map by_image;
    VEC(struct oom_kill) oom_kills;
    size_t ended_bytes;
    size_t remembered_bytes;
    uint64_t listing;
    uint64_t copies_lost;
    uint64_t missing;
    VEC(char *) comments; /* what a recording's profiles lack */
    bool has_begun;
    bool has_warned_of_count;
    struct event *look_timer;

    VEC(struct task) tasks;
    size_t first_task;
    struct event *turn;

    /* Of the first task. */
    enum stage stage;
    bool awaits_worker;
    struct object_file *asked; /* held for the worker */
    struct go_profile profile;
};
