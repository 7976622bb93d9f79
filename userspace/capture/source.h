/* A way to cause samples, other than the clock. A capture has at most one. Adding one is a BPF
 * program in bpf/sampler/, a table of these operations, and a row in source.c. */
#pragma once

#include "capture/capture.h"
#include "capture/cpu_events.h"
#include "capture/measures.h"
#include "capture/sampler.h"

/* What a source may use. It all outlives the source. */
struct source_host {
    struct event_base *loop;
    const struct capture_config *config;
    const struct notice_sink *notices;
    struct sampler *sampler;
    struct cpu_events *cpus;
    struct capture *capture;
};

/* Those after `open` may be NULL. */
struct source_ops {
    bool (*is_wanted)(const struct capture_config *config);
    void (*describe)(const struct capture_config *config, struct measures *out);

    /* Before the sampler is loaded: turns its programs on, and sizes its maps. */
    struct error *(*configure)(struct sampler *sampler, const struct capture_config *config);

    /* Sampling starts off. After a failure, `close` runs if `*state` was set. */
    struct error *(*open)(const struct source_host *host, void **state);

    void (*set_sampling)(void *state, bool is_sampling);
    void (*follow)(void *state, uint32_t pid);

    /* Returns once every run of its programs that had begun has ended. Only programs that can be
     * interrupted need it. */
    void (*barrier)(void *state);

    /* Runs before each drain; `ends_profile` before the last one of a profile. */
    void (*before_drain)(void *state, bool ends_profile);

    void (*close)(void *state);
};

extern const struct source_ops event_source;
extern const struct source_ops off_cpu_source;
extern const struct source_ops probe_source;

/* NULL where the clock alone takes samples. */
const struct source_ops *source_for(const struct capture_config *config);
