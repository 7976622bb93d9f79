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

/* Where waits are sampled, a thread gets about one stack for each period that it waits. Preemptions
 * have a far longer one: nearly all their stacks differ, each new stack has to be named, and the
 * ticks of the clock show the same code. */
#define WAIT_PERIOD_NS 10000000ULL
#define PREEMPTED_PERIOD_NS 500000000ULL
#define WAIT_MAX_ODDS 256

/* One sampled wait stands for at most this much time, unless it is near its site's mean. */
#define WAIT_MAX_WEIGHT_NS 400000000ULL
#define WAIT_NEAR_MEANS 5

/* A wait that has lasted this long at a cut is worth a search of all threads for its stack. */
#define WAIT_FETCH_NS 100000000ULL

#define WAIT_SITES 16384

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

/* Which threads the task iterator tells of. */
enum thread_search {
    SEARCH_NEW,       /* those that have no span yet */
    SEARCH_RUNTIMES,  /* those whose wait began before their language runtime was known */
    SEARCH_STACKLESS, /* those for which span_awaits_stack holds */
};

struct off_cpu_control {
    uint64_t resumed_ns; /* 0 while paused */
    uint64_t cut_ns;
    uint64_t waits_without_room; /* in the map of threads; the sampler writes it */

    uint64_t search; /* enum thread_search */
};
ASSERT_SIZE(struct off_cpu_control, 32);

/* What is known of the waits at one place in one thread. */
struct wait_site {
    int64_t surplus_ns; /* what the sampled waits have counted for, less the length of all waits */
    uint32_t mean_ns;
    uint16_t waits; /* that went into the mean, up to a limit */
    uint16_t tag;   /* tells apart the sites that share an entry */
};
ASSERT_SIZE(struct wait_site, 16);

struct thread_span {
    uint64_t since_ns;
    uint64_t woken_ns;     /* when a wait became one for a CPU, or 0 */
    uint64_t unsampled_ns; /* on a CPU before this span, and since the thread's last tick */
    uint64_t cpu_ns;       /* the thread's CPU time when it last left a CPU */
    uint32_t epoch;        /* of the sample's chains */
    uint16_t state;        /* at its start */
    uint8_t is_held;       /* userspace has its stack */
    uint8_t is_final;      /* its stack was taken when its process's runtime was known */

    /* From here to `sample`, all is 0 unless waits are sampled. */
    uint64_t new_sites_ns; /* the thread has used up its stacks for new sites until then */
    uint64_t fetched_ns;   /* `since_ns` of the last wait whose stack the task iterator took */
    uint64_t cgroups;      /* the kernel's address of the thread's set */
    uint32_t identity;     /* a hash of the thread's name and program */
    uint32_t site;
    uint16_t odds; /* the wait had one chance in this many to get a stack; 0 if no lot was drawn */
    uint8_t lacks_stack; /* it got none, so the stacks in `sample` are an earlier wait's */
    uint8_t padding;
    uint32_t delay_ns; /* how long it took to take its stack */
    struct wait_site preemptions;

    struct sample sample;
};
ASSERT_SIZE(struct thread_span, 96 + sizeof(struct sample));

/* Whether a wait has no stack, though it had grown long by the cut. */
INLINE bool span_awaits_stack(const struct thread_span *span, uint64_t cut_ns)
{
    return span->lacks_stack && span->state != THREAD_RUNNING &&
           span->fetched_ns != span->since_ns && span->since_ns + WAIT_FETCH_NS < cut_ns;
}

/* A span that is userspace's has ended. */
struct span_record {
    uint32_t type;
    uint32_t scale;  /* its time counts this many times */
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
