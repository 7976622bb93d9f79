/* A backend is where samples and process events come from. Adding one is a table of these
 * operations. It hands each over exactly once, and every event up to a sample's time before that
 * sample. All times are the kernel's monotonic clock. */
#pragma once

#include "base/error.h"
#include "base/notice.h"
#include "capture/captured_sample.h"
#include "capture/config.h"
#include "capture/heap_reading.h"
#include "capture/heap_stats.h"
#include "capture/measures.h"
#include "process/event.h"

struct event_base;
struct go_watch;
struct kernel_tables;
struct recording;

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
    const char *backend; /* set by capture_read_stats */
    uint64_t samples_taken;
    uint64_t samples_spilled;
    uint64_t events_lost;
    uint64_t throttle_events;
    uint64_t cpus;
    uint64_t map_bytes;
    uint64_t run_ns;
    uint64_t run_count;
    struct heap_stats heap;
};

struct helpers;

/* What a backend may use. All but the struct itself outlives the backend. */
struct backend_setup {
    struct event_base *loop;
    const struct capture_config *config;
    const struct capture_handlers *handlers;
    const struct notice_sink *notices;
    void *argument;          /* from whoever chose the backend; or NULL */
    struct helpers *helpers; /* for reading other processes' memory */
};

/* What a backend says of itself, once it is open. */
struct backend_traits {
    uint64_t drain_period_ns; /* how often to drain, so that its buffers do not fill */
    int64_t clock_offset_ns;  /* the kernel's monotonic clock less ours */
    bool expects_bursts;      /* samples can come microseconds apart */

    /* NULL where the processes run on this machine now. */
    const struct recording *recording;

    /* These are for a backend that walks and counts in the kernel, and are otherwise zero. */
    struct kernel_tables *kernel_tables;
    struct go_watch *go_watch; /* while heaps are profiled */
    uint32_t max_outdated_layouts;
    volatile uint64_t *timed_pids; /* see abi/control.h */
};

struct backend_ops {
    const char *name; /* as in --backend; or NULL */

    /* Sampling starts off. After a failure, `close` runs if `*state` was set. */
    struct error *(*open)(const struct backend_setup *setup, void **state,
                          struct backend_traits *traits);
    void (*close)(void *state);

    void (*set_sampling)(void *state, bool is_sampling);

    /* As capture_drain, capture_synced_ns and capture_read_stats. */
    uint64_t (*drain)(void *state, bool ends_profile);
    uint64_t (*synced_ns)(const void *state);
    struct capture_stats (*read_stats)(const void *state);

    /* The rest may be NULL. Without the last three, a runtime's frames come from copies alone. */
    void (*follow)(void *state, uint32_t pid);
    void (*read_heap)(void *state, struct heap_reading *out);
    void (*keep_heap)(void *state, uint32_t pid);
    void (*expect_runtime)(void *state, enum runtime_id runtime);
    struct error *(*set_runtime)(void *state, const struct runtime_process *process);
    void (*forget_runtime)(void *state, uint32_t pid);
};

extern const struct backend_ops bpf_backend;
extern const struct backend_ops perf_backend;
