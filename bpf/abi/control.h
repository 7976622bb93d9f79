/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* How the collector steers the sampler, and what it reads back beside samples. */
#pragma once

#include "abi/sample.h"

#define PID_BITMAP_WORDS (4 * 1024 * 1024 / 64)
#define TIMED_PID_WORDS 64
#define TIMED_MOMENT_SHIFT 20 /* a moment is about a millisecond */
#define COMM_FILTER_MAX_ENTRIES 4096
#define CONTAINER_FILTER_MAX_ENTRIES 4096

/* Fixed before loading, so the verifier drops the code of what is off. */
struct sampler_settings {
    uint64_t clock_period_ns;
    uint64_t signature_bits; /* of a signed return address */
    uint32_t page_bytes;
    uint32_t max_kernel_frames; /* KERNEL_MAX_FRAMES, or fewer by kernel.perf_event_max_stack */
    uint32_t slots_per_cpu;     /* in one generation of the count map; a power of two */
    uint32_t seen_slots;        /* a power of two */
    uint32_t ring_bytes;
    uint8_t filter_pids;
    uint8_t filter_tids;
    uint8_t filter_comm;
    uint8_t filter_cgroup;
    uint8_t filter_container;
    uint8_t include_idle;
    uint8_t kernel_walks_user_stack; /* where reading user memory ourselves can deadlock */
    uint8_t uses_tables;
    uint8_t has_timeline;
    uint8_t expects_bursts;
    uint8_t starts_at_entry; /* each user stack is taken at a function's first instruction */
    uint8_t samples_waits;   /* only some waits get a stack: see sampler/wait_odds.h */
    uint16_t other_walkers;  /* a bit for each runtime to whose walker a sample may be left */
    uint8_t own_runtime;     /* in a walker's copy of the sampler: its enum runtime_id */
    uint8_t takes_heap;
    uint8_t yields_to_ticks; /* it shares the ring buffer with a sampler that takes them */
    uint8_t padding[3];
};
ASSERT_SIZE(struct sampler_settings, 56);

struct sampler_control {
    /* Bit 0 is the generation of the count map to write. The other bits are the epoch, which seeds
     * chain hashes: raising it has every chain sent again. One word, so that both change at once.
     */
    uint32_t phase;

    /* The sampler writes these when it is run once from the profiler's own thread. */
    uint32_t namespace_level;
    uint64_t namespace_address;
    uint64_t clock_ns;
    uint64_t profiler_inode;       /* the kernel's address of our executable's */
    uint64_t needs_mapping_counts; /* see sampler/unmaps.h */

    uint64_t go_copies_lost; /* see sampler/go_heap.h */

    /* A bit for each PID, modulo their number. Samples of these processes share a count only within
     * one moment, because their addresses can pass to other code without a word to the kernel. */
    uint64_t timed_pids[TIMED_PID_WORDS];
};
ASSERT_SIZE(struct sampler_control, 48 + 8 * TIMED_PID_WORDS);

#define PHASE_GENERATION(phase) ((phase)&1)
#define PHASE_EPOCH(phase) ((phase) >> 1)

/* Samples that found room nowhere. */
struct dropped_samples {
    uint64_t count;
    uint64_t weight;
    uint64_t objects;
};

/* One for each CPU, alone in its cache lines. */
struct sampler_counters {
    uint64_t taken;
    struct dropped_samples dropped[SOURCE_COUNT];
    uint64_t padding[3];
};
ASSERT_SIZE(struct sampler_counters, 320);
