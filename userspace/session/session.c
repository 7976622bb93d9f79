#include "session/session.h"

#include <errno.h>
#include <event2/event.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/loop.h"
#include "base/own_limits.h"
#include "capture/target.h"
#include "helper/helpers.h"
#include "process/kernel_clock.h"
#include "profile/levels.h"
#include "profile/timeline.h"
#include "session/frames/kernel_code.h"
#include "session/heap/go/heaps.h"
#include "session/heap/heap_ledger.h"
#include "session/walk/waiting_room.h"

/* A collector that waits behind busy processes finds short-lived ones, and their files, gone. */
#define COLLECTOR_NICENESS (-10)

#define MAX_OPEN_FILES 65536

/* For each step of preparing the runtimes that are running. The loop waits meanwhile. */
#define SEARCH_PATIENCE_NS (500 * NS_PER_MS)
#define NAMED_PROCESS_PATIENCE_NS (3 * NS_PER_SECOND)

/* A search for the heap's peak reads the whole table, and the loop waits meanwhile. */
#define PEAK_PERIOD_NS (100 * NS_PER_MS)
#define PEAK_REST_FACTOR 30
#define PEAK_MAX_BLOCKS 200000

/* A profile that waits for its names, or for those of an earlier one. */
struct closed_profile {
    struct builder *builder;
    uint64_t start_unix_ns;
    uint64_t start_kernel_ns;
    uint64_t duration_ns;
    bool reads_heap;
};

struct session {
    const struct session_config *config;
    struct measures measures;
    struct capture *capture;
    struct symbolizer *symbolizer;
    struct resolver resolver;
    struct table_cache *tables;
    struct hot_code *hot_code;
    struct kernel_code *kernel_code;
    struct finisher *finisher;
    struct waiting_room *waiting_room;
    struct go_heaps *go_heaps; /* or NULL */
    struct helpers *helpers;
    struct heap_ledger *heap; /* or NULL */
    struct builder *builder;  /* of the open profile */
    struct event *drain_timer;
    struct event *peak_timer; /* or NULL */
    struct event *delivery;
    VEC(struct closed_profile) closed;
    uint64_t opened_ns;  /* when the open profile began */
    uint64_t resumed_ns; /* 0 while paused */
    uint64_t sampling_ns;
    bool has_begun;
    bool has_stopped;
};

/* Our monotonic clock, or a recording's. */
static uint64_t read_clock(const struct session *session)
{
    const struct recording *recording = capture_traits(session->capture)->recording;

    return recording ? recording->now_ns(recording->context) : clock_ns(CLOCK_MONOTONIC);
}

static void on_event(void *context, const struct process_event *event)
{
    struct session *session = context;

    kernel_code_note_event(session->kernel_code, session->builder, event);
    process_table_apply(session->resolver.processes, event);
    hot_code_note_event(session->hot_code, event);
    jit_frames_note_event(session->resolver.jit, event);
    runtime_frames_note_event(session->resolver.runtimes, event);
    go_heaps_note_event(session->go_heaps, event);
    if (event->type == PROCESS_OOM_KILL)
        capture_keep_heap(session->capture, event->pid);
    if (event->type == PROCESS_OOM_KILL && session->config->on_oom_kill)
        session->config->on_oom_kill(session->config->context, event->pid, event->region.name);
}

static void on_process(void *context, const struct process_record *record)
{
    struct session *session = context;
    const struct process *process = process_table_resolve(session->resolver.processes, record->pid,
                                                          record->image, record->time_ns);

    jit_frames_note_process(session->resolver.jit, process);
    runtime_frames_note_process(session->resolver.runtimes, process);
}

static void on_runtime_frame(void *context, uint32_t pid, uint64_t image, uint64_t time_ns,
                             const struct runtime_frame *frame)
{
    struct session *session = context;

    (void)time_ns;
    runtime_frames_note_frame(session->resolver.runtimes, pid, image, frame);
}

static void on_sample(void *context, const struct captured_sample *sample)
{
    struct session *session = context;
    struct builder *builder = sample->head->source == SOURCE_HEAP && session->heap
                                  ? heap_ledger_builder(session->heap)
                                  : session->builder;

    process_table_note_sync(session->resolver.processes, capture_synced_ns(session->capture));
    builder_note_cgroup(builder, sample->head->cgroup, sample->cgroup_names);
    waiting_room_add(session->waiting_room, builder, sample);
}

static void on_table(void *context, uint64_t chunk)
{
    struct session *session = context;

    hot_code_note_table(session->hot_code, chunk);
    finisher_note_table(session->finisher, chunk);
}

static void on_inspected(void *context)
{
    struct session *session = context;

    finisher_note_inspection(session->finisher);
}

static void schedule_delivery(void *context)
{
    struct session *session = context;

    event_active(session->delivery, 0, 0);
}

/* The CPUs do not all pass a cut at one instant, so a time may lie just outside its profile. */
static void place_moments(struct profile *profile, const struct closed_profile *closed)
{
    timeline_sort(profile);
    VEC_FOR_EACH(moment, &profile->moments) {
        uint64_t since_start_ns =
            MAX(moment->time_ns, closed->start_kernel_ns) - closed->start_kernel_ns;

        moment->time_ns = MIN(since_start_ns, closed->duration_ns - 1);
    }
}

/* One profile a turn, and last of all: the receiver may free the session. */
static void deliver(evutil_socket_t fd, short what, void *context)
{
    struct session *session = context;
    struct closed_profile *first = session->closed.items;
    bool may_go =
        session->closed.len && (!first->reads_heap || heap_ledger_is_ready(session->heap));
    struct profile *profile = may_go ? builder_take_profile(first->builder) : NULL;

    (void)fd, (void)what;
    if (!profile)
        return;
    profile->time_ns = (int64_t)first->start_unix_ns;
    profile->duration_ns = (int64_t)first->duration_ns;
    place_moments(profile, first);
    if (first->reads_heap)
        profile = heap_ledger_fill(session->heap, profile);
    else if (session->heap)
        levels_set_unread(profile);
    builder_free(first->builder);
    memmove(first, first + 1, --session->closed.len * sizeof(*first));
    schedule_delivery(session);
    session->config->on_profile(session->config->context, profile);
}

static void drain(struct session *session, bool ends_profile)
{
    if (!capture_traits(session->capture)->recording)
        kernel_code_review_modules(session->kernel_code, session->builder);

    uint64_t drained_ns = capture_drain(session->capture, ends_profile);
    uint64_t settled_ns = MIN(drained_ns, finisher_oldest_ns(session->finisher));

    settled_ns = MIN(settled_ns, waiting_room_oldest_ns(session->waiting_room));
    go_heaps_sweep(session->go_heaps);
    process_table_sweep(session->resolver.processes, settled_ns);
    jit_frames_sweep(session->resolver.jit, settled_ns);
    runtime_frames_sweep(session->resolver.runtimes, settled_ns);
    hot_code_sweep(session->hot_code);
    builder_release_orphans(session->builder, drained_ns);
    if (session->heap)
        builder_release_orphans(heap_ledger_builder(session->heap), drained_ns);
    for (struct forgotten_file file;
         process_table_take_forgotten_file(session->resolver.processes, &file);) {
        symbolizer_forget(session->symbolizer, file.id);
        table_cache_forget(session->tables, &file);
    }
}

static void on_drain_timer(evutil_socket_t fd, short what, void *context)
{
    struct session *session = context;

    (void)fd, (void)what;
    drain(session, false);
    if (session->heap)
        heap_ledger_thin(session->heap, session->capture);
}

static void on_peak_timer(evutil_socket_t fd, short what, void *context)
{
    struct session *session = context;
    uint64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);

    (void)fd, (void)what;
    if (session->has_stopped)
        return;
    /* Stack copies fill the ring buffer fast until their tables have come. */
    if (session->resumed_ns && !session_has_waiting_samples(session))
        heap_ledger_seek_peak(session->heap, session->capture,
                              read_clock(session) - session->opened_ns);

    uint64_t rest_ns = PEAK_REST_FACTOR * (clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns);

    if (capture_read_stats(session->capture).heap.live_blocks <= PEAK_MAX_BLOCKS)
        loop_arm(session->peak_timer, MAX(PEAK_PERIOD_NS, rest_ns));
}

static void open_profile(struct session *session, uint64_t now_ns)
{
    session->builder =
        builder_new(session->symbolizer, &session->measures, schedule_delivery, session);
    session->opened_ns = now_ns;
}

static void raise_priority(void)
{
    errno = 0;
    if (!getpriority(PRIO_PROCESS, 0) && !errno) /* a niceness that the user chose stands */
        setpriority(PRIO_PROCESS, 0, COLLECTOR_NICENESS);
}

/* A burst can be over, and its process gone, before its first sample is read. The clock alone is
 * not worth opening the files of a whole cgroup for. */
static void prepare_targets(struct session *session)
{
    const struct capture_target *target = &session->config->capture.target;
    AUTO_VEC struct id_list pids = {0};

    if (target->pids.len || target->tids.len || capture_traits(session->capture)->expects_bursts)
        target_list_processes(target, &pids);
    VEC_FOR_EACH(pid, &pids)
        process_table_prepare(session->resolver.processes, *pid);
}

static struct error *start(struct session *session, struct event_base *loop)
{
    const struct session_config *config = session->config;
    struct capture_handlers handlers = {on_event, on_process, on_sample, on_runtime_frame, session};

    if (!config->backend)
        raise_priority();
    own_limit_raise(RLIMIT_NOFILE, MAX_OPEN_FILES);
    session->helpers = helpers_new(loop);
    if (!config->backend && !config->is_continuous)
        helpers_renew(session->helpers); /* a fork is cheapest now */

    struct backend_setup setup = {loop,
                                  &config->capture,
                                  &handlers,
                                  &config->notices,
                                  config->backend_argument,
                                  session->helpers};

    TRY(capture_open(config->backend, &setup, &session->capture));
    malloc_trim(0); /* libbpf has just freed the kernel's type information */
    session->resolver.processes =
        process_table_new(capture_traits(session->capture)->clock_offset_ns,
                          capture_traits(session->capture)->recording, session->helpers);
    session->resolver.jit = jit_frames_new(
        loop, &(struct jit_frames_config){session->capture, session->resolver.processes,
                                          &config->notices, &session->resolver.stats});
    session->resolver.runtimes = runtime_frames_new(
        loop, &(struct runtime_frames_config){session->capture, session->resolver.processes,
                                              &config->notices, config->capture.ignored_runtimes,
                                              on_inspected, session});
    session->kernel_code = kernel_code_new(session->resolver.processes);
    session->resolver.has_timeline = config->capture.has_timeline;
    prepare_targets(session);

    struct symbolizer_config reading = {
        .debug = config->debug,
        .notices = config->notices,
        .helpers = session->helpers,
        .is_continuous = config->is_continuous,
        .skips_dwarf = config->is_continuous && !config->insists_on_dwarf,
    };

    session->symbolizer = symbolizer_new(loop, &reading);
    session->tables = table_cache_new(loop, &reading, on_table, session);
    session->hot_code =
        hot_code_new(session->capture, session->resolver.processes, session->tables);
    session->finisher = finisher_new(&session->resolver, session->tables, session->hot_code,
                                     capture_traits(session->capture)->expects_bursts,
                                     config->capture.unwind == UNWIND_FRAME_POINTERS);
    session->waiting_room = waiting_room_new(loop, session->resolver.processes, session->finisher);
    session->go_heaps =
        go_heaps_new(loop, &(struct go_heaps_config){capture_traits(session->capture)->go_watch,
                                                     session->resolver.processes, &config->capture,
                                                     &config->notices});
    session->delivery = event_new(loop, -1, 0, deliver, session);
    session->drain_timer = event_new(loop, -1, EV_PERSIST, on_drain_timer, session);
    open_profile(session, read_clock(session));
    if (config->capture.heap.is_on)
        session->heap = heap_ledger_new(session->symbolizer, schedule_delivery, session);
    if (capture_is_of_heap_alone(&config->capture) &&
        (session->peak_timer = evtimer_new(loop, on_peak_timer, session)))
        loop_arm(session->peak_timer, PEAK_PERIOD_NS);

    struct timeval period = timeval_from_ns(capture_traits(session->capture)->drain_period_ns);

    if (!session->delivery || !session->drain_timer || event_add(session->drain_timer, &period))
        return error_new("cannot start the drain timer");
    return NULL;
}

struct error *session_open(struct event_base *loop, const struct session_config *config,
                           struct session **out)
{
    struct session *session = xcalloc(1, sizeof(*session));

    session->config = config;
    session->measures = config->measures ? *config->measures : capture_measures(&config->capture);

    struct error *error = start(session, loop);

    if (error)
        session_free(session);
    else
        *out = session;
    return error;
}

void session_free(struct session *session)
{
    if (!session)
        return;
    go_heaps_free(session->go_heaps);
    waiting_room_free(session->waiting_room);
    finisher_free(session->finisher);
    jit_frames_free(session->resolver.jit);
    runtime_frames_free(session->resolver.runtimes);
    kernel_code_free(session->kernel_code);
    hot_code_free(session->hot_code);
    table_cache_free(session->tables);
    capture_free(session->capture);
    if (session->symbolizer)
        symbolizer_free(session->symbolizer);
    VEC_FOR_EACH(closed, &session->closed)
        builder_free(closed->builder);
    VEC_FREE(&session->closed);
    builder_free(session->builder);
    heap_ledger_free(session->heap);
    process_table_free(session->resolver.processes);
    helpers_free(session->helpers);
    if (session->drain_timer)
        event_free(session->drain_timer);
    loop_release_event(&session->peak_timer);
    if (session->delivery)
        event_free(session->delivery);
    free(session);
}

void session_follow(struct session *session, uint32_t pid)
{
    capture_follow(session->capture, pid);
}

void session_await_runtimes(struct session *session, char *const *argv)
{
    struct runtime_frames *frames = session->resolver.runtimes;
    const struct capture_target *target = &session->config->capture.target;
    bool is_named = target->pids.len || target->tids.len;
    AUTO_VEC struct id_list pids = {0};

    if (argv)
        runtime_frames_expect(frames, argv);
    target_list_running(target, &pids);
    runtime_frames_prepare(frames, &pids,
                           is_named ? NAMED_PROCESS_PATIENCE_NS : SEARCH_PATIENCE_NS);
}

void session_resume(struct session *session)
{
    if (session->resumed_ns || session->has_stopped)
        return;
    /* An agent has dropped its privileges by now. */
    if (!session->has_begun && session->config->is_continuous)
        helpers_renew(session->helpers);
    session->resumed_ns = read_clock(session);
    if (!session->has_begun)
        session->opened_ns = session->resumed_ns;
    session->has_begun = true;
    capture_set_sampling(session->capture, true);
    go_heaps_begin(session->go_heaps);
}

void session_pause(struct session *session)
{
    if (!session->resumed_ns)
        return;
    capture_set_sampling(session->capture, false);
    session->sampling_ns += read_clock(session) - session->resumed_ns;
    session->resumed_ns = 0;
}

static void cut(struct session *session, bool reads_heap)
{
    uint64_t now_ns = read_clock(session);
    struct closed_profile closed = {
        .builder = session->builder,
        .start_unix_ns = clock_ns(CLOCK_REALTIME) - (now_ns - session->opened_ns),
        .start_kernel_ns = kernel_clock_from_ours(capture_traits(session->capture)->clock_offset_ns,
                                                  session->opened_ns),
        .duration_ns = now_ns - session->opened_ns,
        .reads_heap = reads_heap && session->heap,
    };
    struct heap_reading reading = {.is_last = session->has_stopped};

    /* The reading comes first, so that the drain brings the stack of each block in it. */
    if (closed.reads_heap)
        capture_read_heap(session->capture, &reading);
    drain(session, true);
    if (closed.reads_heap) {
        heap_ledger_cut(session->heap, &reading);
        go_heaps_read(session->go_heaps, closed.builder);
    }
    builder_finish(closed.builder);
    jit_frames_note_finish(session->resolver.jit);
    VEC_PUSH(&session->closed, closed);
    open_profile(session, now_ns);
    session->has_begun = true;
    schedule_delivery(session);
}

void session_cut(struct session *session)
{
    cut(session, !session->config->capture.heap.is_continuous);
}

void session_cut_with_heap(struct session *session)
{
    cut(session, true);
}

void session_stop(struct session *session)
{
    session_pause(session);
    session->has_stopped = true;
    event_del(session->drain_timer);
    cut(session, true);
}

bool session_has_waiting_samples(const struct session *session)
{
    return finisher_oldest_ns(session->finisher) != UINT64_MAX;
}

void session_read_stats(struct session *session, struct session_stats *out)
{
    const struct resolver *resolver = &session->resolver;
    struct capture_stats captured = capture_read_stats(session->capture);

    *out = resolver->stats;
    out->backend = captured.backend;
    out->samples_taken = captured.samples_taken;
    hot_code_read_stats(session->hot_code, out);
    out->samples_spilled = captured.samples_spilled;
    out->process_events_lost = captured.events_lost;
    out->throttle_events = captured.throttle_events;
    out->cpus = captured.cpus;
    out->heap = captured.heap;
    if (session->heap) {
        out->heap_lost_bytes = heap_ledger_lost_bytes(session->heap);
        out->heap_peak = heap_ledger_peak(session->heap);
    }
    out->go_heaps_missing = go_heaps_count_missing(session->go_heaps);
    out->bpf_map_bytes = captured.map_bytes;
    out->bpf_run_ns = captured.run_ns;
    out->bpf_run_count = captured.run_count;
    out->processes = process_table_sampled_count(resolver->processes);
    out->sampling_ns = session->sampling_ns;
    if (session->resumed_ns)
        out->sampling_ns += read_clock(session) - session->resumed_ns;
    if (resolver->first_sample_ns) {
        out->first_sample_ns = kernel_clock_to_ours(
            capture_traits(session->capture)->clock_offset_ns, resolver->first_sample_ns);
    }
}
