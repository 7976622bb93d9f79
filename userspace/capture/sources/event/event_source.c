/* Samples events. A counter is opened on each CPU; a tracepoint is attached once, for them all. */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "abi/events.h"
#include "base/file.h"
#include "capture/bpf/source.h"
#include "capture/perf/clocks.h"
#include "capture/sources/event/event_attr.h"
#include "event/open.h"
#include "sampler.skel.h"

#define BARRIER_MAX_NS NS_PER_SECOND
#define SHARED_BELOW_PERCENT 95

struct counter {
    uint32_t cpu;
    size_t index;
    struct event_fds fds;
};

struct events {
    struct source_setup setup;
    struct shared_array cpus; /* of struct event_cpu */
    VEC(struct counter) counters;
    struct clocks *clocks[MAX_SAMPLED_EVENTS]; /* NULL for an event that is no clock */
    VEC(int) tracepoint_fds;
    struct dropped_samples reported[MAX_SAMPLED_EVENTS];
    bool has_warned_of_sharing[MAX_SAMPLED_EVENTS];
    bool is_sampling;
};

static bool is_wanted(const struct capture_config *config)
{
    return config->event.count;
}

/* The mean one; 0 for an event that is no clock. */
static uint64_t clock_period_ns(const struct sampled_event *event,
                                const struct capture_config *config)
{
    return event_spec_is_clock(&event->spec) ? event->period ?: capture_period_ns(config) : 0;
}

static void describe(const struct capture_config *config, struct measures *out)
{
    const struct sampled_event *first = &config->event.items[0];

    for (size_t i = 0; i < config->event.count; i++) {
        const struct sampled_event *event = &config->event.items[i];

        measures_add(out,
                     (struct measure){event->spec.name,
                                      event_spec_is_clock(&event->spec) ? "nanoseconds" : "count",
                                      1U << (SOURCE_FIRST_EVENT + i), true});
    }
    /* At a frequency, samples of anything but a clock have no one period. */
    out->period = (int64_t)(first->period ?: clock_period_ns(first, config));
}

static struct bpf_program *program_of(const struct sampler *sampler,
                                      const struct capture_config *config, size_t index)
{
    const struct sampled_event *event = &config->event.items[index];
    const char *kind = event->is_raw_tracepoint ? "raw_hit"
                       : event->spec.tracepoint ? "hit"
                                                : "event";
    char name[32];

    snprintf(name, sizeof(name), "on_%s_%zu", kind, index);
    return bpf_object__find_program_by_name(sampler->bpf->obj, name);
}

static struct error *configure(struct sampler *sampler, const struct capture_config *config)
{
    struct sampler_bpf__rodata *settings = sampler->bpf->rodata;
    bool has_bursts = config->event.count > 1; /* the maps are sized for one event's frequency */

    for (size_t i = 0; i < config->event.count; i++) {
        const struct sampled_event *event = &config->event.items[i];
        const struct event_spec *spec = &event->spec;

        settings->event_tick_weights_ns[i] = clock_period_ns(event, config);
        if (sampled_event_is_thinned(event)) {
            settings->event_periods[i] = event->period;
            settings->event_intervals_ns[i] = event->period ? 0 : capture_period_ns(config);
        }
        /* Reading samples makes system calls and page faults, which would be samples to read. */
        if (spec->tracepoint || (spec->kind == EVENT_SOFTWARE && !event_spec_is_clock(spec)))
            settings->event_skipped_pids[i] = (uint32_t)getpid();
        has_bursts |= event->period || settings->event_intervals_ns[i];
        bpf_program__set_autoload(program_of(sampler, config, i), true);
    }
    bpf_map__set_max_entries(sampler->bpf->maps.event_cpus, sampler->possible_cpus);
    if (has_bursts)
        sampler_expect_bursts(sampler);
    return NULL;
}

static int program_fd(const struct events *events, size_t index)
{
    return bpf_program__fd(program_of(events->setup.sampler, events->setup.config, index));
}

static struct error *open_counter(struct events *events, size_t index,
                                  const struct event_variant *variant, uint32_t cpu, int ring_fd)
{
    const struct capture_config *config = events->setup.config;
    const struct sampled_event *event = &config->event.items[index];
    struct counter counter = {.cpu = cpu, .index = index};
    int errnum = sampled_event_open(event, variant, config, -1, (int)cpu, &counter.fds);

    if (errnum)
        return event_open_error(&event->spec, errnum);
    VEC_PUSH(&events->counters, counter);
    /* It writes nothing to the ring but word of throttling. */
    if (ioctl(counter.fds.event, PERF_EVENT_IOC_SET_OUTPUT, ring_fd) ||
        ioctl(counter.fds.event, PERF_EVENT_IOC_SET_BPF, program_fd(events, index)))
        return error_errno(errno, "cannot attach to event '%s' on CPU %u", event->spec.name, cpu);
    if (events->is_sampling)
        ioctl(counter.fds.event, PERF_EVENT_IOC_ENABLE, 0);
    return NULL;
}

static struct error *open_cpu(void *state, uint32_t cpu, int ring_fd)
{
    struct events *events = state;
    const struct event_config *config = &events->setup.config->event;

    for (size_t i = 0; i < config->count; i++) {
        const struct event_spec *spec = &config->items[i].spec;

        if (events->clocks[i]) {
            TRY(clocks_add_cpu(events->clocks[i], cpu, ring_fd));
            continue;
        }
        VEC_FOR_EACH(variant, &spec->variants) {
            if (!spec->tracepoint && event_variant_runs_on(variant, cpu))
                TRY(open_counter(events, i, variant, cpu, ring_fd));
        }
    }
    return NULL;
}

static void close_cpu(void *state, uint32_t cpu)
{
    struct events *events = state;
    size_t kept = 0;

    VEC_FOR_EACH(counter, &events->counters) {
        if (counter->cpu == cpu)
            event_fds_close(&counter->fds);
        else
            events->counters.items[kept++] = *counter;
    }
    events->counters.len = kept;
    for (size_t i = 0; i < MAX_SAMPLED_EVENTS; i++)
        clocks_remove_cpu(events->clocks[i], cpu);
}

static volatile struct event_cpu *cpu_at(const struct events *events, uint32_t number)
{
    return (struct event_cpu *)events->cpus.items + number;
}

/* These programs run with interrupts on, so an interrupt that has run says nothing of them. */
static void wait_for_programs(void *state)
{
    const struct events *events = state;
    uint64_t deadline_ns = clock_ns(CLOCK_MONOTONIC) + BARRIER_MAX_NS;

    for (uint32_t number = 0; number < events->setup.sampler->possible_cpus; number++) {
        volatile struct event_cpu *cpu = cpu_at(events, number);
        uint64_t ended = cpu->ended;

        while (cpu->depth && cpu->ended == ended && clock_ns(CLOCK_MONOTONIC) < deadline_ns)
            sched_yield();
    }
}

static struct error *attach_tracepoint(struct events *events, size_t index)
{
    const struct sampled_event *event = &events->setup.config->event.items[index];
    int program = program_fd(events, index);

    /* The program runs on every CPU and in every task, though the event is ours, and stopped. */
    struct perf_event_attr attr = event->spec.variants.items[0].attr;

    attr.disabled = 1;

    int fd = event->is_raw_tracepoint ? bpf_raw_tracepoint_open(event->spec.tracepoint, program)
                                      : event_open(&attr, 0, -1, -1);

    if (fd >= 0)
        VEC_PUSH(&events->tracepoint_fds, fd);
    if (fd < 0 || (!event->is_raw_tracepoint && ioctl(fd, PERF_EVENT_IOC_SET_BPF, program)))
        return error_errno(errno, "cannot attach to tracepoint '%s'", event->spec.name);
    return NULL;
}

static struct error *make_clocks(struct events *events, size_t index)
{
    const struct capture_config *config = events->setup.config;
    const struct sampled_event *event = &config->event.items[index];
    struct perf_event_attr attr = sampled_event_attr(event, event->spec.variants.items, config);

    return clocks_new(events->setup.loop, &attr, program_fd(events, index), &events->clocks[index]);
}

static struct error *open_events(const struct source_setup *setup, void **state)
{
    struct events *events = *state = xcalloc(1, sizeof(*events));

    events->setup = *setup;
    TRY(shared_array_map(&events->cpus, setup->sampler->bpf->maps.event_cpus));
    for (size_t i = 0; i < setup->config->event.count; i++) {
        const struct event_spec *spec = &setup->config->event.items[i].spec;

        if (spec->tracepoint)
            TRY(attach_tracepoint(events, i));
        else if (event_spec_is_clock(spec))
            TRY(make_clocks(events, i));
    }
    return cpu_events_add_guest(
        setup->cpus, &(struct cpu_guest){open_cpu, close_cpu, wait_for_programs, events});
}

static void set_sampling(void *state, bool is_sampling)
{
    struct events *events = state;
    const struct id_list *wanted = &events->setup.config->target.cpus;

    events->is_sampling = is_sampling;
    for (uint32_t cpu = 0; cpu < events->setup.sampler->possible_cpus; cpu++)
        cpu_at(events, cpu)->is_on = is_sampling && (!wanted->len || id_list_has(wanted, cpu));
    VEC_FOR_EACH(counter, &events->counters)
        ioctl(counter->fds.event, is_sampling ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
    for (size_t i = 0; i < MAX_SAMPLED_EVENTS; i++)
        clocks_set_running(events->clocks[i], is_sampling);
}

static void count_nested(struct events *events, size_t index)
{
    const struct capture_config *config = events->setup.config;
    struct dropped_samples *reported = &events->reported[index];
    struct dropped_samples sum = {0};

    for (uint32_t cpu = 0; cpu < events->setup.sampler->possible_cpus; cpu++) {
        sum.count += cpu_at(events, cpu)->events[index].nested_count;
        sum.weight += cpu_at(events, cpu)->events[index].nested_weight;
    }
    if (sum.count == reported->count)
        return;

    struct sample head = {
        .source = (uint8_t)(SOURCE_FIRST_EVENT + index),
        .count = sum.count - reported->count,
        .weight = sum.weight - reported->weight,
    };
    struct captured_sample lost = {.head = &head, .is_lost = true, .loss = LOSS_NESTED};

    *reported = sum;
    /* They have passed only the filters on numbers, so under any other they may be strangers'. */
    if (config->target.cgroup_path || config->target.container_id || config->target.comm_regex)
        notice(events->setup.notices, NOTICE_WARNING,
               "%s is up to %" PRIu64 " too low: %" PRIu64 " samples, of any process, came while "
               "their CPU was taking another; sample fewer events",
               config->event.items[index].spec.name, head.weight, head.count);
    else
        bpf_capture_add_sample(events->setup.capture, &lost);
}

static void warn_of_sharing(struct events *events, const struct counter *counter)
{
    const struct event_spec *spec = &events->setup.config->event.items[counter->index].spec;
    struct {
        uint64_t value;
        uint64_t enabled_ns;
        uint64_t running_ns;
    } reading;

    if (spec->kind == EVENT_SOFTWARE || events->has_warned_of_sharing[counter->index] ||
        read(counter->fds.event, &reading, sizeof(reading)) != sizeof(reading) ||
        reading.running_ns >= reading.enabled_ns / 100 * SHARED_BELOW_PERCENT)
        return;
    events->has_warned_of_sharing[counter->index] = true;
    notice(events->setup.notices, NOTICE_WARNING,
           "%s had a hardware counter %.0f%% of the time, so its counts are too low: sample fewer "
           "events",
           spec->name, 100 * (double)reading.running_ns / (double)reading.enabled_ns);
}

static void before_drain(void *state, bool ends_profile)
{
    struct events *events = state;

    if (!ends_profile)
        return;
    for (size_t i = 0; i < events->setup.config->event.count; i++)
        count_nested(events, i);
    VEC_FOR_EACH(counter, &events->counters)
        warn_of_sharing(events, counter);
}

static void close_events(void *state)
{
    struct events *events = state;

    cpu_events_remove_guest(events->setup.cpus);
    VEC_FOR_EACH(fd, &events->tracepoint_fds)
        fd_close(fd);
    VEC_FREE(&events->tracepoint_fds);
    VEC_FREE(&events->counters);
    for (size_t i = 0; i < MAX_SAMPLED_EVENTS; i++)
        clocks_free(events->clocks[i]);
    shared_array_unmap(&events->cpus);
    free(events);
}

const struct source_ops event_source = {
    .is_wanted = is_wanted,
    .describe = describe,
    .configure = configure,
    .open = open_events,
    .set_sampling = set_sampling,
    .before_drain = before_drain,
    .close = close_events,
};
