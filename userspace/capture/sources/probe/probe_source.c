#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "capture/bpf/gates.h"
#include "capture/bpf/source.h"
#include "capture/sources/probe/probe_points.h"
#include "sampler.skel.h"

/* A hit takes a few microseconds, so this rate costs about a twentieth of a CPU. */
#define SLOWING_HITS_PER_SECOND 20000
#define SLOWING_MIN_HITS 10000

struct probe {
    struct source_setup setup;
    struct probe_points points;
    struct gates gates;
    bool is_sampling;
    uint64_t counted_ns;
    uint64_t counted_hits;
    bool has_warned_of_rate;
    bool has_warned_of_rounding;
};

static bool is_wanted(const struct capture_config *config)
{
    return config->probe.text;
}

static void describe(const struct capture_config *config, struct measures *out)
{
    measures_add(out, (struct measure){"hits", "count", 1 << SOURCE_PROBE, false});
    out->period = 1;
    if (!config->probe.argument)
        return;
    measures_add(out, (struct measure){"arg", "count", 1 << SOURCE_PROBE, true});
    out->details[SOURCE_PROBE].key = "arg";
}

static struct error *configure(struct sampler *sampler, const struct capture_config *config)
{
    const struct probe_config *probe = &config->probe;
    struct sampler_bpf *bpf = sampler->bpf;

    TRY(probe_points_check(probe));
    sampler_expect_bursts(sampler);
    bpf->rodata->settings.starts_at_entry = !probe->kernel_symbol;
    bpf->rodata->probe_settings = (struct probe_settings){
        .argument = probe->argument,
        .profiler_pid = (uint32_t)getpid(),
        .has_go_abi = probe->has_go_abi,
        .is_in_kernel = probe->kernel_symbol != NULL,
    };
    bpf_program__set_autoload(bpf->progs.on_probe, true);
    gates_configure(sampler);
    if (probe->argument)
        bpf_map__set_max_entries(bpf->maps.probe_values, PROBE_MAX_EXACT_VALUES);
    return NULL;
}

static void warn_of(const struct probe *probe, struct error *error)
{
    if (error)
        notice(probe->setup.notices, NOTICE_WARNING, "%s", error->message);
    error_free(error);
}

static struct error *open_probe(const struct source_setup *setup, void **state)
{
    struct probe *probe = *state = xcalloc(1, sizeof(*probe));

    probe->setup = *setup;
    TRY(gates_map(&probe->gates, setup->sampler));
    probe->points.setup = &probe->setup;
    probe->points.program_fd = bpf_program__fd(setup->sampler->bpf->progs.on_probe);
    return probe_points_insert(&probe->points);
}

static void follow(void *state, uint32_t pid)
{
    struct probe *probe = state;

    (void)pid;
    warn_of(probe, probe_points_follow(&probe->points));
}

static void note_event(void *state, const struct process_event *event)
{
    probe_points_note_event(&((struct probe *)state)->points, event);
}

static void set_sampling(void *state, bool is_sampling)
{
    struct probe *probe = state;

    probe->is_sampling = is_sampling;
    if (is_sampling && !probe->points.are_inserted)
        warn_of(probe, probe_points_insert(&probe->points));
    if (is_sampling)
        probe->counted_ns = clock_ns(CLOCK_MONOTONIC);
    gates_set_open(&probe->gates, is_sampling, &probe->setup.config->target.cpus);
}

static void barrier(void *state)
{
    gates_barrier(&((struct probe *)state)->gates);
}

static void watch_rate(struct probe *probe, uint64_t total_hits)
{
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);
    uint64_t hits = total_hits - probe->counted_hits;
    uint64_t per_second = hits * NS_PER_SECOND / (now_ns - probe->counted_ns + 1);

    probe->counted_ns = now_ns;
    probe->counted_hits = total_hits;
    if (probe->has_warned_of_rate || hits < SLOWING_MIN_HITS ||
        per_second < SLOWING_HITS_PER_SECOND)
        return;
    probe->has_warned_of_rate = true;
    notice(probe->setup.notices, NOTICE_WARNING,
           "%s is hit %" PRIu64 " times a second, which slows its callers: each hit takes a few "
           "microseconds",
           probe->setup.config->probe.text, per_second);
}

static void forget_values(struct probe *probe)
{
    int fd = bpf_map__fd(probe->setup.sampler->bpf->maps.probe_values);
    uint64_t values[PROBE_MAX_EXACT_VALUES];
    uint8_t unused[PROBE_MAX_EXACT_VALUES];
    uint32_t count = PROBE_MAX_EXACT_VALUES;
    uint64_t position;

    bpf_map_lookup_and_delete_batch(fd, NULL, &position, values, unused, &count, NULL);
    VEC_FOR_EACH(gate, &probe->gates)
        gate->has_all_values = false;
}

static void before_drain(void *state, bool ends_profile)
{
    struct probe *probe = state;
    uint64_t hits = 0;
    uint64_t rounded_hits = 0;

    VEC_FOR_EACH(gate, &probe->gates) {
        hits += gate->hits;
        rounded_hits += gate->rounded_hits;
    }
    watch_rate(probe, hits);
    if (rounded_hits && !probe->has_warned_of_rounding) {
        probe->has_warned_of_rounding = true;
        notice(probe->setup.notices, NOTICE_WARNING,
               "the argument has more than %d different values, so the label arg rounds further "
               "ones to their %d leading bits; the sums stay exact",
               PROBE_MAX_EXACT_VALUES, PROBE_ROUNDED_BITS);
    }
    if (ends_profile && probe->setup.config->probe.argument)
        forget_values(probe);
    /* Not in set_sampling: this takes the kernel tens of milliseconds, and the last pause of a run
     * comes just before the drain that must find short-lived files. */
    if (!probe->is_sampling && !ends_profile)
        probe_points_remove(&probe->points);
}

static void close_probe(void *state)
{
    struct probe *probe = state;

    probe_points_remove(&probe->points);
    gates_unmap(&probe->gates);
    free(probe);
}

const struct source_ops probe_source = {
    .is_wanted = is_wanted,
    .describe = describe,
    .configure = configure,
    .open = open_probe,
    .set_sampling = set_sampling,
    .follow = follow,
    .note_event = note_event,
    .barrier = barrier,
    .before_drain = before_drain,
    .close = close_probe,
};
