/* The BPF backend: the kernel walks and counts the stacks. */

#include <bpf/libbpf.h>
#include <stdlib.h>
#include <string.h>

#include "abi/oom.h"
#include "base/own_limits.h"
#include "capture/bpf/chain_store.h"
#include "capture/bpf/count_map.h"
#include "capture/bpf/kernel_tables.h"
#include "capture/bpf/ring.h"
#include "capture/bpf/sampler.h"
#include "capture/bpf/source.h"
#include "capture/bpf/walkers.h"
#include "capture/perf/cpu_events.h"
#include "capture/sources/heap/go_watch.h"
#include "capture/target.h"
#include "process/kernel_clock.h"
#include "sampler.skel.h"

#define CHAINS_MAX_BYTES (2 * MIB)

struct open_source {
    const struct source_ops *ops;
    void *state;
};

struct bpf_capture {
    struct capture_handlers handlers;
    struct sampler sampler;
    struct walkers *walkers;
    bool is_sampling;
    struct target_filter filter;
    struct cpu_events *cpus;
    struct kernel_tables *tables;
    struct go_watch *go_watch; /* or NULL */
    struct sideband sideband;
    struct ring *ring;
    struct chain_store chains;
    struct count_map counts;
    uint64_t synced_ns;  /* events up to here have been handed over */
    uint64_t drained_ns; /* when the last drain began */
    uint64_t samples_refused;
    uint64_t samples_added; /* by the source, in userspace */
    uint64_t samples_spilled;
    VEC(struct open_source) sources;
    const struct sampler *twin; /* or NULL */
    struct count_map twin_counts;
};

#define FOR_EACH_SOURCE_WITH(operation, source, capture)                                           \
    VEC_FOR_EACH(source, &(capture)->sources)                                                      \
        if ((source)->state && (source)->ops->operation)

static void pass_event(void *context, const struct process_event *event)
{
    struct bpf_capture *capture = context;

    FOR_EACH_SOURCE_WITH(note_event, source, capture)
        source->ops->note_event(source->state, event);
    /* An exit always passes, in case the table holds the process as a target's parent. */
    if (!event->pid || event->type == PROCESS_LEADER_EXIT ||
        target_filter_may_sample(&capture->filter, event->pid))
        capture->handlers.on_event(capture->handlers.context, event);
}

static void sync_events(void *context)
{
    struct bpf_capture *capture = context;

    capture->synced_ns = kernel_clock_now_ns(capture->sampler.clock_offset_ns);
    cpu_events_collect(capture->cpus);
    sideband_deliver(&capture->sideband, capture->synced_ns, pass_event, capture);
}

void bpf_capture_sync(struct bpf_capture *capture)
{
    sync_events(capture);
}

bool bpf_capture_may_sample(const struct bpf_capture *capture, uint32_t pid)
{
    return target_filter_may_sample(&capture->filter, pid);
}

void bpf_capture_prepare(struct bpf_capture *capture, uint32_t pid)
{
    pass_event(capture, &(struct process_event){.type = PROCESS_WORTH_PREPARING, .pid = pid});
}

bool bpf_capture_is_target(const struct bpf_capture *capture, uint32_t pid)
{
    return target_filter_has_pid(&capture->filter, pid);
}

void bpf_capture_list_targets(const struct bpf_capture *capture, struct id_list *out)
{
    target_filter_list_pids(&capture->filter, out);
}

static void sync_events_to(struct bpf_capture *capture, uint64_t time_ns)
{
    if (time_ns >= capture->synced_ns)
        sync_events(capture);
}

static bool find_stacks(const struct bpf_capture *capture, struct captured_sample *sample,
                        const struct sample *head)
{
    return chain_store_find(&capture->chains, head->kernel_chain, &sample->kernel) &&
           chain_store_find(&capture->chains, head->user_chain, &sample->user) &&
           chain_store_find_runtime(&capture->chains, head->runtime_chain, &sample->runtime);
}

static bool find_chains(const struct bpf_capture *capture, struct captured_sample *sample)
{
    struct chain cgroup;

    return chain_store_find(&capture->chains, sample->head->cgroup, &cgroup) &&
           find_stacks(capture, sample, sample->head);
}

static struct span find_cgroup_names(const struct bpf_capture *capture, uint64_t hash)
{
    struct chain chain;

    chain_store_find(&capture->chains, hash, &chain);
    return (struct span){(const uint8_t *)chain.frames, chain.len * sizeof(uint64_t)};
}

bool bpf_capture_look_up(struct bpf_capture *capture, struct captured_sample *sample,
                         struct sample *head)
{
    sample->cgroup_names = find_cgroup_names(capture, head->cgroup);
    if (!find_stacks(capture, sample, head))
        return false;
    FOR_EACH_SOURCE_WITH(amend, source, capture)
        source->ops->amend(source->state, sample, head);
    return true;
}

void bpf_capture_note_cgroup(struct bpf_capture *capture, uint64_t hash, struct span names)
{
    struct chain_record record = {RECORD_CHAIN, PHASE_EPOCH(capture->sampler.control->phase), hash};
    uint64_t words[CGROUP_PATH_MAX_BYTES / sizeof(uint64_t) + 1] = {0};

    if (!names.len || names.len > sizeof(words))
        return;
    memcpy(words, names.data, names.len);
    chain_store_add(&capture->chains, &record,
                    (struct chain){words, (names.len + sizeof(*words) - 1) / sizeof(*words)});
}

bool bpf_capture_accepts(struct bpf_capture *capture, const struct captured_sample *sample)
{
    const struct sample *head = sample->head;

    return target_filter_accepts_comm(&capture->filter, head->comm) &&
           target_filter_accepts_cgroup(&capture->filter, head->cgroup, sample->cgroup_names);
}

void bpf_capture_pass(struct bpf_capture *capture, const struct captured_sample *sample)
{
    sync_events_to(capture, sample->head->time_ns);
    capture->handlers.on_sample(capture->handlers.context, sample);
}

void bpf_capture_add_sample(struct bpf_capture *capture, const struct captured_sample *sample)
{
    /* A loss that belongs to no thread has nothing to be filtered by. */
    if (sample->head->pid && !bpf_capture_accepts(capture, sample))
        return;
    capture->samples_added += sample->head->count;
    bpf_capture_pass(capture, sample);
}

static void pass_sample(struct bpf_capture *capture, struct captured_sample sample)
{
    struct sample head = *sample.head;

    sample.head = &head;
    if (!bpf_capture_look_up(capture, &sample, &head) || head.stack_end == STACK_LOST ||
        (head.cgroup && !sample.cgroup_names.len)) {
        sample.is_lost = true;
        sample.loss = head.stack_end == STACK_LOST ? LOSS_RING_FULL : LOSS_CHAIN_MISSING;
        sample.copy = NULL;
    }
    if (bpf_capture_accepts(capture, &sample)) {
        bpf_capture_pass(capture, &sample);
        return;
    }
    capture->samples_refused += head.count;
    FOR_EACH_SOURCE_WITH(note_refusal, source, capture)
        source->ops->note_refusal(source->state, &head);
}

static void take_runtime_chain(struct bpf_capture *capture, const struct runtime_record *record,
                               size_t frame_bytes)
{
    const struct runtime_frame *frames = (const struct runtime_frame *)(record + 1);

    chain_store_add(&capture->chains, &record->chain,
                    (struct chain){(const uint64_t *)frames, frame_bytes / sizeof(uint64_t)});
    if (!capture->handlers.on_runtime_frame)
        return;
    sync_events_to(capture, record->time_ns);
    for (size_t i = 0; i < frame_bytes / sizeof(*frames); i++) {
        capture->handlers.on_runtime_frame(capture->handlers.context, record->pid, record->image,
                                           record->time_ns, &frames[i]);
    }
}

static void take_oom_kill(struct bpf_capture *capture, const struct oom_record *record)
{
    char comm[COMM_BYTES + 1] = {0};

    memcpy(comm, record->comm, COMM_BYTES);
    pass_event(capture, &(struct process_event){.type = PROCESS_OOM_KILL,
                                                .pid = record->pid,
                                                .time_ns = record->time_ns,
                                                .region.name = comm});
}

static void take_record(struct bpf_capture *capture, const void *data, size_t size)
{
    const struct chain_record *chain = data;
    const struct spill_record *spill = data;
    const struct process_record *process = data;
    const struct copy_record *copy = data;
    const struct moment_record *moment = data;

    switch (*(const uint32_t *)data) {
    case RECORD_CHAIN:
        chain_store_add(&capture->chains, chain,
                        (struct chain){(const uint64_t *)(chain + 1),
                                       (size - sizeof(*chain)) / sizeof(uint64_t)});
        break;
    case RECORD_RUNTIME:
        take_runtime_chain(capture, data, size - sizeof(struct runtime_record));
        break;
    case RECORD_SPILL:
        capture->samples_spilled++;
        pass_sample(capture, (struct captured_sample){.head = &spill->sample,
                                                      .times_ns = &spill->sample.time_ns,
                                                      .time_count = 1});
        break;
    case RECORD_COPY:
        pass_sample(capture, (struct captured_sample){.head = &copy->sample,
                                                      .copy = (const struct stack_copy *)(copy + 1),
                                                      .unmap_count = copy->unmap_count,
                                                      .times_ns = &copy->sample.time_ns,
                                                      .time_count = 1});
        break;
    case RECORD_OOM_KILL:
        take_oom_kill(capture, data);
        break;
    case RECORD_MOMENT:
        count_map_note_moment(&capture->counts, moment);
        break;
    case RECORD_PROCESS:
        sync_events_to(capture, process->time_ns);
        capture->handlers.on_process(capture->handlers.context, process);
        break;
    default:
        break;
    }
}

static void on_record(void *context, const void *data, size_t size)
{
    struct bpf_capture *capture = context;

    FOR_EACH_SOURCE_WITH(take_record, source, capture) {
        if (source->ops->take_record(source->state, data))
            return;
    }
    take_record(capture, data, size);
}

static void on_runtime_added(void *context)
{
    struct bpf_capture *capture = context;

    FOR_EACH_SOURCE_WITH(note_runtime, source, capture)
        source->ops->note_runtime(source->state);
}

static struct error *start(struct bpf_capture *capture, struct event_base *loop,
                           const struct capture_config *config, const struct notice_sink *notices,
                           struct helpers *helpers)
{
    own_limit_raise(RLIMIT_MEMLOCK, RLIM_INFINITY);
    TRY(sampler_load(&capture->sampler, config, notices));
    TRY(target_filter_open(&capture->filter, &config->target, &capture->sampler));
    TRY(ring_open(loop, capture->sampler.bpf->maps.ring, on_record, capture, &capture->ring));
    capture->walkers = walkers_new(
        &(struct walkers_config){loop, &capture->sampler, notices, on_runtime_added, capture});
    count_map_init(&capture->counts, &capture->sampler, config->has_timeline);

    struct cpu_events_config cpus = {
        .capture = config,
        .possible_cpus = capture->sampler.possible_cpus,
        .program_fd = bpf_program__fd(capture->sampler.bpf->progs.on_sample),
        .sideband = &capture->sideband,
        .notices = notices,
        .on_filling = sync_events,
        .context = capture,
    };

    TRY(cpu_events_open(loop, &cpus, &capture->cpus));
    if (KERNEL_UNWIND && capture->sampler.bpf->rodata->settings.uses_tables)
        TRY(kernel_tables_open(&capture->sampler, capture->cpus, &capture->tables));
    capture->drained_ns = kernel_clock_now_ns(capture->sampler.clock_offset_ns);
    TRY(sampler_attach(&capture->sampler));

    struct source_setup setup = {loop,          config,  notices, &capture->sampler,
                                 capture->cpus, capture, helpers};

    if (config->heap.is_on)
        TRY(go_watch_open(&setup, &capture->go_watch));
    struct source_list wanted = sources_for(config);

    for (size_t i = 0; i < wanted.len; i++)
        VEC_PUSH(&capture->sources, {wanted.items[i], NULL});
    VEC_FOR_EACH(source, &capture->sources)
        TRY(source->ops->open(&setup, &source->state));
    return NULL;
}

static struct error *open_backend(const struct backend_setup *setup, void **state,
                                  struct backend_traits *traits)
{
    struct bpf_capture *capture = *state = xcalloc(1, sizeof(*capture));
    const struct sampler *sampler = &capture->sampler;

    capture->handlers = *setup->handlers;
    TRY(start(capture, setup->loop, setup->config, setup->notices, setup->helpers));
    *traits = (struct backend_traits){
        .drain_period_ns = sampler->sizes.drain_period_ns,
        .clock_offset_ns = sampler->clock_offset_ns,
        .expects_bursts =
            sampler->bpf->rodata->settings.expects_bursts || setup->config->off_cpu.is_sampled,
        .kernel_tables = capture->tables,
        .go_watch = capture->go_watch,
        .max_outdated_layouts = sampler->sizes.outdated_layouts,
        .timed_pids = sampler->control->timed_pids,
    };
    return NULL;
}

static void close_backend(void *state)
{
    struct bpf_capture *capture = state;

    /* The walkers' loader may be reading a source's twin of the sampler. */
    walkers_free(capture->walkers);
    FOR_EACH_SOURCE_WITH(close, source, capture)
        source->ops->close(source->state);
    VEC_FREE(&capture->sources);
    go_watch_free(capture->go_watch);
    kernel_tables_free(capture->tables);
    cpu_events_free(capture->cpus);
    ring_free(capture->ring);
    target_filter_close(&capture->filter);
    sampler_close(&capture->sampler);
    sideband_free(&capture->sideband);
    chain_store_free(&capture->chains);
    count_map_free(&capture->counts);
    free(capture);
}

static void follow(void *state, uint32_t pid)
{
    struct bpf_capture *capture = state;

    target_filter_add_pid(&capture->filter, pid);
    FOR_EACH_SOURCE_WITH(follow, source, capture)
        source->ops->follow(source->state, pid);
}

void bpf_capture_add_twin(struct bpf_capture *capture, const struct sampler *twin)
{
    capture->twin = twin;
    count_map_init(&capture->twin_counts, twin, false);
    walkers_add_twin(capture->walkers, twin, !capture->is_sampling);
}

static void read_heap(void *state, struct heap_reading *out)
{
    struct bpf_capture *capture = state;

    FOR_EACH_SOURCE_WITH(read_heap, source, capture)
        source->ops->read_heap(source->state, out);
}

static void keep_heap(void *state, uint32_t pid)
{
    struct bpf_capture *capture = state;

    FOR_EACH_SOURCE_WITH(keep_heap, source, capture)
        source->ops->keep_heap(source->state, pid);
}

static void expect_runtime(void *state, enum runtime_id runtime)
{
    struct bpf_capture *capture = state;

    walkers_load(capture->walkers, runtime, !capture->is_sampling);
}

static struct error *set_runtime(void *state, const struct runtime_process *process)
{
    struct bpf_capture *capture = state;

    expect_runtime(capture, process->runtime);
    return walkers_add(capture->walkers, process);
}

static void forget_runtime(void *state, uint32_t pid)
{
    struct bpf_capture *capture = state;

    walkers_remove(capture->walkers, pid);
}

static void set_sampling(void *state, bool is_sampling)
{
    struct bpf_capture *capture = state;

    capture->is_sampling = is_sampling;
    cpu_events_set_sampling(capture->cpus, is_sampling);
    FOR_EACH_SOURCE_WITH(set_sampling, source, capture)
        source->ops->set_sampling(source->state, is_sampling);
}

void bpf_capture_settle(struct bpf_capture *capture)
{
    cpu_events_barrier(capture->cpus);
    FOR_EACH_SOURCE_WITH(barrier, source, capture)
        source->ops->barrier(source->state);
    ring_consume(capture->ring, capture->sampler.bpf->rodata->settings.ring_bytes);
}

struct drain {
    struct bpf_capture *capture;
    struct count_map *counts;
    bool has_retried;
};

static void pass_slot(void *context, const struct sample *slot)
{
    struct drain *drain = context;
    struct bpf_capture *capture = drain->capture;

    if (!drain->has_retried && slot->stack_end != STACK_LOST &&
        !find_chains(capture, &(struct captured_sample){.head = slot})) {
        bpf_capture_settle(capture);
        drain->has_retried = true;
    }

    AUTO_VEC struct time_list times = count_map_take_times(drain->counts, slot);

    pass_sample(capture, (struct captured_sample){
                             .head = slot, .times_ns = times.items, .time_count = times.len});
}

static void drain_generation(struct bpf_capture *capture, uint32_t generation)
{
    /* A chain or a time can wait in the ring behind a newer record that is still being written. A
     * time that came late would go to the slot's next sample, so a timeline always waits. */
    struct drain drain = {capture, &capture->counts,
                          capture->sampler.bpf->rodata->settings.has_timeline};

    if (drain.has_retried)
        bpf_capture_settle(capture);
    count_map_drain(&capture->counts, generation, pass_slot, &drain);
    drain.counts = &capture->twin_counts;
    if (capture->twin)
        count_map_drain(drain.counts, generation, pass_slot, &drain);
}

static void pass_dropped(void *context, const struct sample *head)
{
    struct bpf_capture *capture = context;
    struct captured_sample sample = {.head = head, .is_lost = true, .loss = LOSS_MAP_FULL};

    capture->handlers.on_sample(capture->handlers.context, &sample);
}

static uint64_t drain(void *state, bool ends_profile)
{
    struct bpf_capture *capture = state;

    FOR_EACH_SOURCE_WITH(before_drain, source, capture)
        source->ops->before_drain(source->state, ends_profile);

    volatile struct sampler_control *control = capture->sampler.control;
    uint64_t last_drained_ns = capture->drained_ns;
    uint32_t old_phase = control->phase;
    bool starts_epoch = capture->chains.bytes > CHAINS_MAX_BYTES;
    uint32_t phase = (old_phase ^ 1) + (starts_epoch ? 2 : 0);

    capture->drained_ns = kernel_clock_now_ns(capture->sampler.clock_offset_ns);
    __atomic_store_n(&control->phase, phase, __ATOMIC_SEQ_CST);
    bpf_capture_settle(capture);
    sync_events(capture);
    drain_generation(capture, PHASE_GENERATION(old_phase));
    count_map_drain_dropped(&capture->counts, pass_dropped, capture);
    if (capture->twin)
        count_map_drain_dropped(&capture->twin_counts, pass_dropped, capture);
    if (starts_epoch) {
        FOR_EACH_SOURCE_WITH(before_chains_go, source, capture)
            source->ops->before_chains_go(source->state);
        chain_store_drop_other_epochs(&capture->chains, PHASE_EPOCH(phase));
    }
    cpu_events_follow_hotplug(capture->cpus, last_drained_ns);
    return capture->drained_ns;
}

static uint64_t synced_ns(const void *state)
{
    return ((const struct bpf_capture *)state)->synced_ns;
}

static struct capture_stats read_stats(const void *state)
{
    const struct bpf_capture *capture = state;
    struct sampler_usage usage = sampler_read_usage(&capture->sampler);
    struct capture_stats stats = {
        .samples_taken = count_map_samples_taken(&capture->counts) + capture->samples_added -
                         capture->samples_refused,
        .samples_spilled = capture->samples_spilled,
        .events_lost = capture->sideband.lost_count,
        .throttle_events = capture->sideband.throttle_count,
        .cpus = cpu_events_sampled_cpus(capture->cpus),
        .map_bytes = usage.map_bytes + walkers_map_bytes(capture->walkers),
        .run_ns = usage.run_ns,
        .run_count = usage.run_count,
    };

    if (capture->twin) {
        usage = sampler_read_usage(capture->twin);
        stats.samples_taken += count_map_samples_taken(&capture->twin_counts);
        stats.map_bytes += usage.map_bytes;
        stats.run_ns += usage.run_ns;
        stats.run_count += usage.run_count;
    }
    FOR_EACH_SOURCE_WITH(read_stats, source, capture)
        source->ops->read_stats(source->state, &stats);
    return stats;
}

const struct backend_ops bpf_backend = {
    .name = "bpf",
    .open = open_backend,
    .close = close_backend,
    .set_sampling = set_sampling,
    .drain = drain,
    .synced_ns = synced_ns,
    .read_stats = read_stats,
    .follow = follow,
    .read_heap = read_heap,
    .keep_heap = keep_heap,
    .expect_runtime = expect_runtime,
    .set_runtime = set_runtime,
    .forget_runtime = forget_runtime,
};
