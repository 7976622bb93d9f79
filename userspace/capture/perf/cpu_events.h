/* The perf events of every online CPU: a clock that runs the sampler, and a side-band ring.
 * CPUs that come and go are followed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/notice.h"
#include "capture/config.h"
#include "capture/perf/sideband.h"

struct event_base;
struct cpu_events;

struct cpu_events_config {
    const struct capture_config *capture;
    uint32_t possible_cpus;
    int program_fd;            /* -1 for no clocks */
    size_t ring_bytes;         /* 0 for the usual */
    struct sideband *sideband; /* where records go */
    const struct notice_sink *notices;

    /* Runs from the loop when a side-band ring starts to fill. */
    void (*on_filling)(void *context);
    void *context;
};

/* Further events that come and go with each sampled CPU. */
struct cpu_guest {
    /* `ring_fd` takes word of throttling. `close` follows, also after a failure. */
    struct error *(*open)(void *context, uint32_t cpu, int ring_fd);
    void (*close)(void *context, uint32_t cpu);

    void (*barrier)(void *context); /* becomes part of cpu_events_barrier */
    void *context;
};

/* The clocks start stopped. */
MUST_USE struct error *cpu_events_open(struct event_base *loop,
                                       const struct cpu_events_config *config,
                                       struct cpu_events **out);
void cpu_events_free(struct cpu_events *events);

/* There is room for one. It has to be removed, also after a failure. */
MUST_USE struct error *cpu_events_add_guest(struct cpu_events *events,
                                            const struct cpu_guest *guest);
void cpu_events_remove_guest(struct cpu_events *events);

void cpu_events_set_sampling(struct cpu_events *events, bool is_sampling);

/* Empties every side-band ring. */
void cpu_events_collect(struct cpu_events *events);

/* Returns once every run of the sampler that had begun has ended. */
void cpu_events_barrier(struct cpu_events *events);

/* Opens events on CPUs that have come online, or that a barrier found to have been offline. Events
 * since `since_ns` count as lost on those. */
void cpu_events_follow_hotplug(struct cpu_events *events, uint64_t since_ns);

uint32_t cpu_events_sampled_cpus(const struct cpu_events *events);
