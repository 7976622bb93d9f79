/* The events of the perf backend. They either follow the target's tasks from CPU to CPU, which any
 * user may do to their own, or stay on the CPUs and sample whatever runs there. */
#pragma once

#include "base/notice.h"
#include "capture/config.h"
#include "capture/perf/clocks.h"
#include "capture/perf/sample_rings.h"
#include "capture/perf/sideband.h"

/* It outlives the scope, as does all that it points to. */
struct scope_setup {
    const struct capture_config *config;
    const struct notice_sink *notices;
    struct perf_event_attr clock; /* stopped */
    struct sample_rings *samples; /* the scope adds each CPU's */
    struct sideband *sideband;
    size_t sideband_bytes;
};

struct scope_ops {
    /* After a failure, `close` runs if `*state` was set. */
    struct error *(*open)(const struct scope_setup *setup, void **state);
    void (*close)(void *state);

    void (*set_sampling)(void *state, bool is_sampling);

    /* Empties the side-band rings into their queue. */
    void (*collect)(void *state);

    /* The clocks' sum so far. Its time is 0 where it would include other time than the target's. */
    struct clock_reading (*read)(const void *state);

    /* These may be NULL. `review_cpus` comes right after the rings of samples have been read. */
    struct error *(*follow)(void *state, uint32_t pid);
    void (*review_cpus)(void *state, uint64_t last_review_ns);
};

extern const struct scope_ops task_scope;
extern const struct scope_ops cpu_scope;
