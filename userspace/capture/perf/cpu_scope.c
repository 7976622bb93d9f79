/* Clocks on every CPU, which sample whatever runs there. */
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "capture/perf/cpu_events.h"
#include "capture/perf/scope.h"

struct cpu_scope {
    const struct scope_setup *setup;
    struct cpu_events *cpus;
    struct clocks *clocks;
};

static struct error *open_cpu(void *state, uint32_t cpu, int sideband_fd)
{
    struct cpu_scope *scope = state;
    int ring_fd;

    (void)sideband_fd;
    TRY(sample_rings_add(scope->setup->samples, cpu, &ring_fd));
    return clocks_add_cpu(scope->clocks, cpu, ring_fd);
}

static void close_cpu(void *state, uint32_t cpu)
{
    struct cpu_scope *scope = state;

    clocks_remove_cpu(scope->clocks, cpu);
    sample_rings_remove(scope->setup->samples, cpu);
}

static void on_filling(void *state)
{
    const struct perf_ring_config *rings = &((struct cpu_scope *)state)->setup->samples->config;

    rings->on_filling(-1, 0, rings->context);
}

static struct error *open_scope(const struct scope_setup *setup, void **state)
{
    struct cpu_scope *scope = *state = xcalloc(1, sizeof(*scope));
    struct event_base *loop = setup->samples->config.loop;
    struct cpu_events_config cpus = {
        .capture = setup->config,
        .possible_cpus = (uint32_t)sysconf(_SC_NPROCESSORS_CONF),
        .program_fd = -1,
        .ring_bytes = setup->sideband_bytes,
        .sideband = setup->sideband,
        .notices = setup->notices,
        .on_filling = on_filling,
        .context = scope,
    };

    scope->setup = setup;
    TRY(clocks_new(loop, &setup->clock, -1, &scope->clocks));
    TRY(cpu_events_open(loop, &cpus, &scope->cpus));
    return cpu_events_add_guest(scope->cpus,
                                &(struct cpu_guest){open_cpu, close_cpu, .context = scope});
}

static void close_scope(void *state)
{
    struct cpu_scope *scope = state;

    cpu_events_free(scope->cpus);
    clocks_free(scope->clocks);
    free(scope);
}

static void set_sampling(void *state, bool is_sampling)
{
    clocks_set_running(((struct cpu_scope *)state)->clocks, is_sampling);
}

static void collect(void *state)
{
    cpu_events_collect(((struct cpu_scope *)state)->cpus);
}

static struct clock_reading read_clocks(const void *state)
{
    return (struct clock_reading){.lost =
                                      clocks_read_lost(((const struct cpu_scope *)state)->clocks)};
}

static void review_cpus(void *state, uint64_t last_review_ns)
{
    struct cpu_scope *scope = state;

    cpu_events_barrier(scope->cpus);
    cpu_events_follow_hotplug(scope->cpus, last_review_ns);
}

const struct scope_ops cpu_scope = {
    .open = open_scope,
    .close = close_scope,
    .set_sampling = set_sampling,
    .collect = collect,
    .read = read_clocks,
    .review_cpus = review_cpus,
};
