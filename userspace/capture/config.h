/* What to sample, and how. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"
#include "base/id_list.h"
#include "capture/sources/event/event_config.h"
#include "capture/sources/heap/heap_config.h"
#include "capture/sources/off_cpu/off_cpu_config.h"
#include "capture/sources/probe/probe_config.h"
#include "event/online_cpus.h"

#define CAPTURE_MAX_PID (4 * 1024 * 1024 - 1) /* the kernel's own limit */
#define CAPTURE_MAX_CPU EVENT_MAX_CPU
#define CAPTURE_MAX_FREQUENCY_HZ 100000 /* the CPU clock fires at most every 10 microseconds */

enum unwind_mode {
    UNWIND_AUTO,
    UNWIND_FRAME_POINTERS,
};

enum backend_choice {
    BACKEND_AUTO, /* BPF, or plain perf events where this host does not allow that */
    BACKEND_BPF,
    BACKEND_PERF,
};

/* A task is sampled if it is in our PID namespace and passes every filter that is set.
 * `pids`, `tids` and `follows_command` count as one filter: a match in any of them passes. */
struct capture_target {
    struct id_list pids; /* with the children that they start from now on */
    struct id_list tids;
    bool follows_command;     /* session_follow will name a process */
    const char *comm_regex;   /* POSIX extended, unanchored, on the process's name; or NULL */
    const char *cgroup_path;  /* a folder of the cgroup v2 file system, with its subtree; or NULL */
    const char *container_id; /* its first digits, in lower case; or NULL */
    struct id_list cpus;      /* empty: every CPU */
};

struct capture_config {
    struct capture_target target;
    struct event_config event;
    struct off_cpu_config off_cpu;
    struct probe_config probe;
    struct heap_config heap;
    enum backend_choice backend;
    uint32_t frequency_hz;
    enum unwind_mode unwind;
    uint32_t ignored_runtimes; /* a bit for each runtime_id */
    bool include_idle;
    bool has_timeline; /* each sample's time is kept */
    bool verbose;      /* libbpf's log and the verifier's become debug notices */
};

/* Whether the ticks of the CPUs' clocks are sampled. */
bool capture_uses_clock(const struct capture_config *config);

/* Whether it is one run that takes nothing but allocations. */
static inline bool capture_is_of_heap_alone(const struct capture_config *config)
{
    return config->heap.is_on && !config->heap.is_continuous && !config->heap.is_beside_cpu &&
           !config->off_cpu.is_on;
}

static inline uint64_t capture_period_ns(const struct capture_config *config)
{
    return (NS_PER_SECOND + config->frequency_hz / 2) / config->frequency_hz;
}
