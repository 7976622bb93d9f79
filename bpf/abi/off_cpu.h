/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* A thread's life as a row of spans, each on a CPU or off it.
 *
 * The kernel counts a span when it ends. One that began before the last cut or in an earlier
 * epoch, or whose stack only userspace has, is userspace's to count: it finds the span in the map
 * of threads while it is open, and gets a record when it ends. So no time is counted by both. */
#pragma once

#include "abi/sample.h"
#include "arch/arch.h"

#define CGROUP_NAMES_BYTES (CGROUP_PATH_MAX_BYTES + 256)

/* A sample's `detail`. */
enum thread_state {
    THREAD_RUNNING,
    THREAD_SLEEPING,
    THREAD_UNINTERRUPTIBLE,
    THREAD_RUNNABLE,
    THREAD_STATE_COUNT,
};

struct off_cpu_settings {
    uint64_t min_wait_ns;
    uint32_t own_pid;
    uint8_t is_wall;
    uint8_t filter_cpus;
    uint8_t padding[2];
};
ASSERT_SIZE(struct off_cpu_settings, 16);

struct off_cpu_control {
    uint64_t resumed_ns; /* 0 while paused */
    uint64_t cut_ns;
    uint64_t waits_without_room; /* in the map of threads; the sampler writes it */

    /* The task iterator is to tell only of waits that began before their runtime was known. */
    uint64_t is_retaking;
};
ASSERT_SIZE(struct off_cpu_control, 32);

struct thread_span {
    uint64_t since_ns;
    uint64_t woken_ns;     /* when a wait became one for a CPU, or 0 */
    uint64_t unsampled_ns; /* on a CPU before this span, and since the thread's last tick */
    uint64_t cpu_ns;       /* the thread's CPU time when it last left a CPU */
    uint32_t epoch;        /* of the sample's chains */
    uint16_t state;        /* at its start */
    uint8_t is_held;       /* userspace has its stack */
    uint8_t is_final;      /* its stack was taken when its process's runtime was known */
    struct sample sample;
};
ASSERT_SIZE(struct thread_span, 40 + sizeof(struct sample));

/* A span that is userspace's has ended. */
struct span_record {
    uint32_t type;
    uint32_t padding;
    uint64_t thread; /* its key in the map */
    uint64_t end_ns;
    struct thread_span span;
};
ASSERT_SIZE(struct span_record, 24 + sizeof(struct thread_span));

/* What the task iterator tells of a thread that was there before sampling began. */
struct found_thread {
    uint64_t thread;
    struct thread_span span;
    uint64_t ip; /* 0 without a user stack */
    uint64_t registers[ARCH_REGISTER_COUNT];
    uint64_t entry_sp;
    uint64_t thread_pointer;
    uint64_t unmap_count;
    uint32_t kernel_len;
    uint32_t cgroup_bytes;
    uint64_t kernel[KERNEL_MAX_FRAMES];
    char cgroup_names[CGROUP_NAMES_BYTES]; /* as in a chain */
};
