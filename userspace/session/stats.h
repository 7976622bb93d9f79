/* A session's counters, all since its start. */
#pragma once

#include <stdint.h>

#include "abi/reasons.h"
#include "capture/heap_stats.h"

struct profile;

/* The most that was seen in use during the last profile. It is looked for only now and then. */
struct heap_peak {
    uint64_t bytes;
    uint64_t elapsed_ns; /* since the profile's start */

    /* Who held it, with `inuse_space` as the only sample type. NULL unless most of it was freed by
     * the profile's end. It is the session's, until that hands over another profile. */
    const struct profile *holders;
};

/* Once a session has stopped: samples_taken = samples_stored + the sum of `lost`, and
 * samples_stored = whole_stacks + the sum of `truncated`. */
struct session_stats {
    const char *backend; /* "bpf", "perf" or NULL */
    uint64_t samples_taken;
    uint64_t samples_stored;
    uint64_t whole_stacks;
    uint64_t unsampled; /* of those: periods that gave no sample, and have a marker for a stack */
    uint64_t truncated[TRUNCATION_REASON_COUNT];
    uint64_t lost[LOSS_REASON_COUNT];
    uint64_t samples_spilled;  /* stored by way of the ring buffer: the count map was full */
    uint64_t times_lost;       /* samples that a timeline lacks: the ring buffer was full */
    uint64_t times_over_limit; /* likewise: it had reached its size limit */
    uint64_t stack_copies;     /* samples whose walks userspace finished */
    uint64_t stack_copy_bytes;
    uint64_t tables_loaded; /* into the kernel, each for one chunk of a file */
    uint64_t tables_evicted;
    uint64_t runtime_frames; /* of language runtimes, counted in each sample that has them */
    uint64_t runtime_frames_unnamed;
    uint64_t runtime_frames_guessed;
    uint64_t jit_frames_ambiguous; /* marked [reused address] */
    uint64_t process_events_lost;  /* mmap, exec, fork or exit records; /proc made up for them */
    uint64_t throttle_events;      /* times that the kernel held the sampling rate down */
    uint64_t processes;            /* that were sampled; an exec starts a new one */
    uint64_t cpus;                 /* that are sampled now */
    uint64_t sampling_ns;          /* time spent sampling, without pauses */
    uint64_t first_sample_ns;      /* CLOCK_MONOTONIC, or 0 before the first sample */
    uint32_t runtimes_met;         /* a bit for each frame_runtime whose process was sampled */
    struct heap_stats heap;
    struct heap_peak heap_peak;
    uint64_t heap_lost_bytes;  /* in use at the last reading, under [lost] */
    uint64_t go_heaps_missing; /* processes whose heap could not be read whole, or is not sampled */
    uint64_t bpf_map_bytes;
    uint64_t bpf_run_ns; /* these two are 0 unless the kernel's BPF statistics are on */
    uint64_t bpf_run_count;
};
