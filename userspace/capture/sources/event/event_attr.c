#include "capture/sources/event/event_attr.h"

#include <errno.h>
#include <stdlib.h>

#include "base/file.h"
#include "capture/perf/sideband.h"
#include "event/open.h"

#define MAX_PRECISION 3

bool sampled_event_is_thinned(const struct sampled_event *event)
{
    const struct event_spec *spec = &event->spec;
    bool is_software = spec->variants.items[0].attr.type == PERF_TYPE_SOFTWARE;

    return spec->tracepoint || (is_software && !event_spec_is_clock(spec) && !event->period);
}

/* PERF_SAMPLE_PERIOD stays off: with it, a software event ignores its period. */
struct perf_event_attr sampled_event_attr(const struct sampled_event *event,
                                          const struct event_variant *variant,
                                          const struct capture_config *config)
{
    struct perf_event_attr attr = variant->attr;
    bool is_clock = event_spec_is_clock(&event->spec);

    sideband_set_format(&attr);
    attr.disabled = 1;
    attr.exclude_idle = is_clock && !config->include_idle;
    attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    if (sampled_event_is_thinned(event)) {
        attr.sample_period = 1;
    } else if (event->period || is_clock) {
        attr.sample_period = event->period ?: capture_period_ns(config);
    } else {
        attr.freq = 1;
        attr.sample_freq = config->frequency_hz;
    }
    /* The kernel gives a program the stack of a precise event only from perf's own call chain. */
    if (attr.precise_ip)
        attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
    return attr;
}

void event_fds_close(struct event_fds *fds)
{
    fd_close(&fds->event);
    fd_close(&fds->leader);
}

int sampled_event_open(const struct sampled_event *event, const struct event_variant *variant,
                       const struct capture_config *config, int pid, int cpu, struct event_fds *out)
{
    struct perf_event_attr attr = sampled_event_attr(event, variant, config);

    *out = (struct event_fds){-1, -1};
    if (variant->leader_config) {
        struct perf_event_attr leader = {.type = attr.type, .config = variant->leader_config};

        sideband_set_format(&leader);
        out->leader = event_open(&leader, pid, cpu, -1);
        if (out->leader < 0)
            return errno;
    }
    out->event = event_open(&attr, pid, cpu, out->leader);
    if (out->event >= 0)
        return 0;
    event_fds_close(out);
    return errno;
}

static int try_variant(const struct sampled_event *event, struct event_variant *variant,
                       const struct capture_config *config)
{
    bool seeks_precision =
        !variant->attr.precise_ip && (variant->needs_precision || event->spec.wants_most_precise);
    int cpu = variant->cpus.len ? (int)variant->cpus.items[0] : -1;
    unsigned least = seeks_precision ? variant->needs_precision : variant->attr.precise_ip;

    if (variant->is_uncore)
        return EOPNOTSUPP;
    for (unsigned level = seeks_precision ? MAX_PRECISION : least;; level--) {
        struct event_fds fds;

        variant->attr.precise_ip = level & MAX_PRECISION;

        int errnum = sampled_event_open(event, variant, config, 0, cpu, &fds);

        event_fds_close(&fds);
        if (!errnum || level == least)
            return errnum;
    }
}

int sampled_event_try(struct sampled_event *event, const struct capture_config *config,
                      const struct notice_sink *notices)
{
    struct event_spec *spec = &event->spec;
    AUTO_FREE int *errnums = xcalloc(spec->variants.len, sizeof(*errnums));
    size_t kept = 0;

    for (size_t i = 0; i < spec->variants.len; i++) {
        errnums[i] = try_variant(event, &spec->variants.items[i], config);
        kept += !errnums[i];
    }
    if (!kept)
        return errnums[0];
    kept = 0;
    for (size_t i = 0; i < spec->variants.len; i++) {
        struct event_variant *variant = &spec->variants.items[i];

        if (!errnums[i]) {
            spec->variants.items[kept++] = *variant;
            continue;
        }
        notice(notices, NOTICE_WARNING, "%s cannot sample %s, so its CPUs are left out",
               variant->pmu, spec->name);
        free(variant->pmu);
        VEC_FREE(&variant->cpus);
    }
    spec->variants.len = kept;
    return 0;
}
