/* Gets samples and process events out of the kernel, each exactly once.
 *
 * Before a handler hears of a sample or a process, it has had every event up to that time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "abi/stack_copy.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/notice.h"
#include "capture/bpf/chain_store.h"
#include "capture/bpf/kernel_tables.h"
#include "capture/config.h"
#include "capture/held_stack.h"
#include "capture/measures.h"
#include "process/event.h"

struct event_base;
struct capture;

/* The user frames, by depth, after which callers may be missing. */
struct caller_gaps {
    uint8_t bits[USER_MAX_FRAMES / 8];
};

static inline void caller_gaps_add(struct caller_gaps *gaps, size_t depth)
{
    gaps->bits[depth % USER_MAX_FRAMES / 8] |= 1 << depth % 8;
}

static inline bool caller_gaps_has(const struct caller_gaps *gaps, size_t depth)
{
    return gaps && gaps->bits[depth % USER_MAX_FRAMES / 8] >> depth % 8 & 1;
}

/* Borrowed for the length of a call. */
struct captured_sample {
    const struct sample *head;
    struct chain kernel;
    struct chain user;
    struct runtime_chain runtime;
    const struct caller_gaps *gaps; /* or NULL */
    struct span cgroup_names;       /* for cgroup_path_from_names; empty for the root, or if lost */
    const struct stack_copy *copy;  /* the rest of the user stack, where the walk is unfinished */
    uint64_t unmap_count;           /* with `copy` */
    uint64_t thread_pointer;  /* with `copy`, where the thread has not run since; otherwise 0 */
    const uint64_t *times_ns; /* for a timeline: of its occurrences, but for those lost */
    size_t time_count;

    /* Stands in for the chains. With `copy` there is nothing to count yet: the walk fills it in. */
    struct held_stack *held;

    bool is_lost;
    enum loss_reason loss;
};

struct capture_handlers {
    void (*on_event)(void *context, const struct process_event *event);
    void (*on_process)(void *context, const struct process_record *record);
    void (*on_sample)(void *context, const struct captured_sample *sample);

    /* Comes before any sample that has the frame, and may come again. It may be NULL. */
    void (*on_runtime_frame)(void *context, uint32_t pid, uint64_t image, uint64_t time_ns,
                             const struct runtime_frame *frame);

    void *context;
};

struct capture_stats {
    uint64_t samples_taken;
    uint64_t samples_spilled;
    uint64_t events_lost;
    uint64_t throttle_events;
    uint64_t cpus;
    uint64_t map_bytes;
    uint64_t run_ns;
    uint64_t run_count;
};

struct measures capture_measures(const struct capture_config *config);

/* Sampling starts off. `config` and `notices` must outlive the capture. */
MUST_USE struct error *capture_open(struct event_base *loop, const struct capture_config *config,
                                    const struct capture_handlers *handlers,
                                    const struct notice_sink *notices, struct capture **out);
void capture_free(struct capture *capture);

void capture_follow(struct capture *capture, uint32_t pid);
void capture_set_sampling(struct capture *capture, bool is_sampling);

/* Loads a runtime's walker: at once while sampling is off, and otherwise in the background. */
void capture_expect_runtime(struct capture *capture, enum runtime_id runtime);

/* Has the process's samples taken by its runtime's walker, once that is loaded. */
MUST_USE struct error *capture_set_runtime(struct capture *capture,
                                           const struct runtime_process *process);
void capture_forget_runtime(struct capture *capture, uint32_t pid);

/* Hands over every sample that was taken before the call. Returns a time before all samples that
 * are still to come. */
uint64_t capture_drain(struct capture *capture, bool ends_profile);

/* How often to drain, so that the count map does not fill. */
uint64_t capture_drain_period_ns(const struct capture *capture);

uint32_t capture_max_outdated_layouts(const struct capture *capture);

bool capture_expects_bursts(const struct capture *capture);

/* The kernel's monotonic clock, which all times here come from, less ours. */
int64_t capture_clock_offset_ns(const struct capture *capture);

/* Every event up to this time has been handed over. */
uint64_t capture_synced_ns(const struct capture *capture);

/* The sampler's own; see abi/control.h. */
volatile uint64_t *capture_timed_pids(struct capture *capture);

/* Borrowed. NULL where the kernel does not walk by tables. */
struct kernel_tables *capture_kernel_tables(struct capture *capture);

struct capture_stats capture_read_stats(const struct capture *capture);
