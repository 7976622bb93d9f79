/* The state that runtime_frames.c, which follows the life of each instance, shares with
 * runtime_stacks.c. */
#pragma once

#include "base/hash.h"
#include "base/u64_list.h"
#include "runtime/attached.h"
#include "runtime/sightings.h"
#include "session/frames/runtime_frames.h"
#include "session/frames/second_looks.h"

#define PLAIN_PROCESS_SLOTS 64

enum instance_state {
    INSTANCE_AWAITS_FILE,
    INSTANCE_IS_EARLY,
    INSTANCE_IS_WALKED,
    INSTANCE_IS_NATIVE, /* until it maps another runtime */
};

/* What a runtime's walker_begin has noted. */
struct early_begin {
    uint64_t time_ns; /* when it had ended; 0 for none */
    uint64_t state[WALKER_STATE_WORDS];
};

struct runtime_instance {
    uint32_t pid;
    uint64_t image; /* 0 until the first sample of a process that was prepared */
    enum instance_state state;
    bool is_imminent;                 /* only with INSTANCE_AWAITS_FILE */
    uint64_t patience_end_ns;         /* 0 until it has been imminent */
    struct attached_runtime *runtime; /* or NULL */
    uint64_t serial;                  /* of `runtime`, in the keys of its names */
    struct u64_list name_keys;        /* so that its names go when it does */
    struct early_begin begins[2];     /* the newer first */
    uint64_t found_ns;
    uint64_t retry_ns;
    uint64_t ended_ns; /* when we saw that it had, or 0 */

    /* Until a frame has been named, the runtime gives way to another that is seen to run. */
    bool has_run;
    struct sightings sightings;
    uint32_t switch_count;
    uint64_t switched_ns; /* earlier samples are another walker's; 0 without a switch */
};

struct runtime_frames {
    struct runtime_frames_config config;
    struct inspector *inspector;
    struct census *census; /* or NULL */
    struct u64_map instances;
    struct u64_map walked_by_pid;
    struct name_cache names;
    struct u64_map failures;                  /* since the last sweep */
    uint64_t plain_keys[PLAIN_PROCESS_SLOTS]; /* of processes that had no runtime since then */
    struct runtime_names *scratch;            /* NULL until it is needed */
    struct second_looks *second_looks;
    struct source_maps *source_maps;
    struct event *patience_timer;
    struct event *retry_timer;
    uint64_t next_retry_ns;
    uint64_t last_serial;
    uint64_t swept_ns;
    uint32_t published; /* a bit for each runtime that the kernel has been given a process of */
    bool has_warned_of_count;
};

static inline uint64_t instance_key(uint32_t pid, uint64_t image)
{
    return hash_combine(hash_combine(0, pid), image);
}

static inline uint64_t now_ns(const struct runtime_frames *frames)
{
    return process_table_now_ns(frames->config.processes);
}

second_look runtime_frames_look;
