#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/file.h"
#include "capture/bpf/source.h"
#include "capture/sources/off_cpu/off_cpu_threads.h"
#include "process/kernel_clock.h"
#include "profile/streams.h"
#include "sampler.skel.h"
#include "symbolize/kernel/kallsyms.h"

#define SPARE_THREADS 8192

/* Each time, the iterator visits all threads of the host. */
#define RETAKE_MIN_PERIOD_NS (200 * NS_PER_MS)

struct off_cpu {
    struct source_setup setup;
    struct sampler_bpf *bpf;
    volatile struct off_cpu_control *control;
    struct ledger ledger;
    struct event *retake;
    uint64_t retaken_ns;
    uint64_t reported_without_room;
    uint64_t scheduler_start; /* of its code; both 0 where the kernel hides its addresses */
    uint64_t scheduler_end;
    bool has_scheduler;
};

struct span_list {
    VEC(uint64_t) threads;
    VEC(struct thread_span) spans;
};

static bool is_wanted(const struct capture_config *config)
{
    return config->off_cpu.is_on;
}

/* profile/streams.h takes such a profile apart again. */
static void describe_two_streams(const struct capture_config *config, struct measures *out)
{
    const uint32_t on = 1 << SOURCE_CLOCK, off = 1 << SOURCE_OFF_CPU;

    measures_add(out, (struct measure){"samples", "count", on, false});
    measures_add(out, (struct measure){"cpu", "nanoseconds", on, true});
    measures_add(out, (struct measure){streams[STREAM_OFF_CPU].count_type, "count", off, false});
    measures_add(out, (struct measure){"off_cpu", "nanoseconds", off, true});
    out->default_index = 1;
    out->period = (int64_t)capture_period_ns(config);
}

static void describe(const struct capture_config *config, struct measures *out)
{
    static const char *const states[THREAD_STATE_COUNT] = {
        [THREAD_RUNNING] = "running",
        [THREAD_SLEEPING] = "sleeping",
        [THREAD_UNINTERRUPTIBLE] = "uninterruptible",
        [THREAD_RUNNABLE] = "runnable",
    };
    static const char *const frames[THREAD_STATE_COUNT] = {
        [THREAD_UNINTERRUPTIBLE] = "[uninterruptible]",
        [THREAD_RUNNABLE] = "[runnable]",
    };
    const uint32_t on = 1 << SOURCE_CLOCK, off = 1 << SOURCE_OFF_CPU;
    bool is_wall = config->off_cpu.is_wall;

    out->details[SOURCE_OFF_CPU] =
        (struct detail_label){"state", states, THREAD_STATE_COUNT, frames};
    if (config->off_cpu.is_beside_cpu) {
        describe_two_streams(config, out);
        return;
    }
    measures_add(out, (struct measure){"samples", "count", on | off, false});
    if (is_wall)
        measures_add(out, (struct measure){"cpu", "nanoseconds", on, true});
    measures_add(out, (struct measure){"off_cpu", "nanoseconds", off, true});
    if (is_wall)
        measures_add(out, (struct measure){"wall", "nanoseconds", on | off, true});
    out->default_index = out->len - 1;
    out->period = is_wall ? (int64_t)capture_period_ns(config) : 1;
    if (config->off_cpu.is_sampled)
        out->period = WAIT_PERIOD_NS;
    out->details[SOURCE_CLOCK] = out->details[SOURCE_OFF_CPU];
}

/* sysinfo has the same number, but in 16 bits. */
static uint32_t count_host_threads(void)
{
    AUTO_BYTES struct bytes text = {0};
    AUTO_ERROR struct error *error = file_read("/proc/loadavg", KIB, &text);
    const char *slash = error ? NULL : strchr((const char *)text.items, '/');

    return slash ? (uint32_t)MIN(strtoul(slash + 1, NULL, 10), CAPTURE_MAX_PID) : 0;
}

static struct error *configure(struct sampler *sampler, const struct capture_config *config)
{
    struct sampler_bpf *bpf = sampler->bpf;

    bpf->rodata->off_cpu_settings = (struct off_cpu_settings){
        .min_wait_ns = config->off_cpu.min_wait_ns,
        .own_pid = (uint32_t)getpid(),
        .is_wall = config->off_cpu.is_wall,
        .filter_cpus = config->target.cpus.len > 0,
    };
    bpf_map__set_max_entries(bpf->maps.thread_spans, 2 * count_host_threads() + SPARE_THREADS);
    if (config->target.cpus.len)
        bpf_map__set_max_entries(bpf->maps.target_cpus, CAPTURE_MAX_CPU / 64 + 1);
    if (config->off_cpu.is_sampled)
        bpf_map__set_max_entries(bpf->maps.wait_sites, WAIT_SITES);
    else
        sampler_expect_bursts(sampler);
    bpf_program__set_autoload(bpf->progs.on_switch, true);
    bpf_program__set_autoload(bpf->progs.on_wakeup, true);
    bpf_program__set_autoload(bpf->progs.on_new_thread, true);
    bpf_program__set_autoload(bpf->progs.find_threads, true);
    return NULL;
}

static void find_scheduler(void *context, const struct kernel_symbol *symbol)
{
    struct off_cpu *off_cpu = context;

    if (!strcmp(symbol->name, "__sched_text_start"))
        off_cpu->scheduler_start = symbol->start;
    if (!strcmp(symbol->name, "__sched_text_end")) {
        off_cpu->scheduler_end = symbol->start;
        off_cpu->has_scheduler = true;
    }
}

static struct error *set_cpus(struct off_cpu *off_cpu)
{
    struct shared_array cpus = {0};

    TRY(shared_array_map(&cpus, off_cpu->bpf->maps.target_cpus));
    VEC_FOR_EACH(cpu, &off_cpu->setup.config->target.cpus)
        ((uint64_t *)cpus.items)[*cpu / 64] |= UINT64_C(1) << *cpu % 64;
    shared_array_unmap(&cpus);
    return NULL;
}

static struct error *attach(struct bpf_program *program, struct bpf_link **link)
{
    *link = bpf_program__attach(program);
    return *link ? NULL
                 : error_errno(errno, "cannot attach to %s", bpf_program__section_name(program));
}

static uint64_t now_ns(const struct off_cpu *off_cpu)
{
    return kernel_clock_now_ns(off_cpu->setup.sampler->clock_offset_ns);
}

static void find_threads(struct off_cpu *off_cpu, enum thread_search search)
{
    off_cpu->control->search = search;

    AUTO_ERROR struct error *error = off_cpu_find_threads(off_cpu->bpf->links.find_threads,
                                                          off_cpu->setup.helpers, &off_cpu->ledger);

    if (error)
        notice(off_cpu->setup.notices, NOTICE_WARNING, "%s", error->message);
}

/* A thread may wait from before its runtime was known until the profile ends. */
static void retake_stacks(evutil_socket_t fd, short what, void *context)
{
    struct off_cpu *off_cpu = context;

    (void)fd, (void)what;
    if (!off_cpu->control->resumed_ns)
        return;
    bpf_capture_settle(off_cpu->setup.capture);
    find_threads(off_cpu, SEARCH_RUNTIMES);
    off_cpu->retaken_ns = now_ns(off_cpu);
}

static void note_runtime(void *state)
{
    struct off_cpu *off_cpu = state;
    uint64_t since_ns = MIN(now_ns(off_cpu) - off_cpu->retaken_ns, RETAKE_MIN_PERIOD_NS);
    struct timeval delay = timeval_from_ns(RETAKE_MIN_PERIOD_NS - since_ns);

    if (!evtimer_pending(off_cpu->retake, NULL))
        evtimer_add(off_cpu->retake, &delay);
}

static struct error *open_source(const struct source_setup *setup, void **state)
{
    struct off_cpu *off_cpu = *state = xcalloc(1, sizeof(*off_cpu));
    struct sampler_bpf *bpf = setup->sampler->bpf;

    *off_cpu = (struct off_cpu){
        .setup = *setup,
        .bpf = bpf,
        .control = &bpf->bss->off_cpu_control,
        .ledger = {.capture = setup->capture,
                   .config = &setup->config->off_cpu,
                   .max_threads = bpf_map__max_entries(bpf->maps.thread_spans)},
    };
    off_cpu->retake = evtimer_new(setup->loop, retake_stacks, off_cpu);
    if (!off_cpu->retake)
        return error_new("cannot make a timer");
    error_free(kallsyms_read(KALLSYMS_PATH, find_scheduler, off_cpu, &off_cpu->has_scheduler));
    TRY(set_cpus(off_cpu));
    TRY(attach(bpf->progs.find_threads, &bpf->links.find_threads));
    TRY(attach(bpf->progs.on_wakeup, &bpf->links.on_wakeup));
    TRY(attach(bpf->progs.on_new_thread, &bpf->links.on_new_thread));
    return attach(bpf->progs.on_switch, &bpf->links.on_switch);
}

static void read_spans(const struct off_cpu *off_cpu, struct span_list *list)
{
    const uint32_t batch = 512;
    int fd = bpf_map__fd(off_cpu->bpf->maps.thread_spans);
    uint64_t position = 0;

    for (void *from = NULL;; from = &position) {
        uint32_t count = batch;

        VEC_RESERVE(&list->threads, batch);
        VEC_RESERVE(&list->spans, batch);

        int failure =
            bpf_map_lookup_batch(fd, from, &position, list->threads.items + list->threads.len,
                                 list->spans.items + list->spans.len, &count, NULL);

        if (failure && errno != ENOENT) {
            notice(off_cpu->setup.notices, NOTICE_WARNING,
                   "cannot read which threads still wait: %s", strerror(errno));
            return;
        }
        list->spans.len = list->threads.len += count;
        if (failure)
            return;
    }
}

/* The iterator visits all threads of the host, so it runs only if it has a stack to fetch. */
static void fetch_missing_stacks(struct off_cpu *off_cpu, const struct span_list *list,
                                 uint64_t cut_ns)
{
    VEC_FOR_EACH(span, &list->spans) {
        if (span_awaits_stack(span, cut_ns)) {
            find_threads(off_cpu, SEARCH_STACKLESS);
            return;
        }
    }
}

/* Counts every open span up to now. */
static void cut(struct off_cpu *off_cpu, bool pauses)
{
    struct span_list list = {0};
    uint64_t cut_ns = now_ns(off_cpu);

    if (!off_cpu->control->resumed_ns)
        return;
    __atomic_store_n(&off_cpu->control->cut_ns, cut_ns, __ATOMIC_SEQ_CST);
    if (pauses)
        __atomic_store_n(&off_cpu->control->resumed_ns, 0, __ATOMIC_SEQ_CST);
    bpf_capture_settle(off_cpu->setup.capture);
    read_spans(off_cpu, &list);
    fetch_missing_stacks(off_cpu, &list, cut_ns);
    ledger_begin_cut(&off_cpu->ledger, list.threads.items, list.spans.items, list.spans.len);
    bpf_capture_settle(off_cpu->setup.capture);
    ledger_end_cut(&off_cpu->ledger, cut_ns);
    if (pauses) {
        VEC_FOR_EACH(thread, &list.threads)
            bpf_map_delete_elem(bpf_map__fd(off_cpu->bpf->maps.thread_spans), thread);
        ledger_clear(&off_cpu->ledger);
    }
    VEC_FREE(&list.threads);
    VEC_FREE(&list.spans);
}

static void set_sampling(void *state, bool is_sampling)
{
    struct off_cpu *off_cpu = state;

    if (!is_sampling) {
        cut(off_cpu, true);
        return;
    }
    __atomic_store_n(&off_cpu->control->resumed_ns, now_ns(off_cpu), __ATOMIC_SEQ_CST);
    find_threads(off_cpu, SEARCH_NEW);
}

static void before_drain(void *state, bool ends_profile)
{
    struct off_cpu *off_cpu = state;
    struct sample head = {
        .source = SOURCE_OFF_CPU,
        .count = off_cpu->control->waits_without_room - off_cpu->reported_without_room,
    };
    struct captured_sample lost = {.head = &head, .is_lost = true, .loss = LOSS_THREADS_FULL};

    off_cpu->reported_without_room += head.count;
    if (head.count)
        bpf_capture_add_sample(off_cpu->setup.capture, &lost);
    if (ends_profile)
        cut(off_cpu, false);
}

static void before_chains_go(void *state)
{
    cut(state, false);
}

/* The frames above the scheduler's are those of BPF and of the tracepoint. */
static void amend(void *state, struct captured_sample *sample, struct sample *head)
{
    const struct off_cpu *off_cpu = state;
    struct chain kernel = sample->kernel;
    size_t leaf = 0;

    if (head->source != SOURCE_OFF_CPU || !kernel.len)
        return;
    while (leaf < kernel.len && (kernel.frames[leaf] < off_cpu->scheduler_start ||
                                 kernel.frames[leaf] >= off_cpu->scheduler_end))
        leaf++;
    leaf %= kernel.len;
    head->kernel_leaf = kernel.frames[leaf];
    sample->kernel = (struct chain){kernel.frames + leaf + 1, kernel.len - leaf - 1};
}

static bool take_record(void *state, const void *data)
{
    struct off_cpu *off_cpu = state;
    const struct copy_record *copy = data;

    if (copy->type == RECORD_SPAN) {
        ledger_end_span(&off_cpu->ledger, data);
        return true;
    }
    if (copy->type != RECORD_COPY || copy->sample.source != SOURCE_OFF_CPU)
        return false;

    struct sample head = copy->sample;
    struct captured_sample sample = {.head = &head,
                                     .copy = (const struct stack_copy *)(copy + 1),
                                     .unmap_count = copy->unmap_count};

    if (bpf_capture_look_up(off_cpu->setup.capture, &sample, &head))
        ledger_hold(&off_cpu->ledger, head.detail, head.weight, &sample);
    return true;
}

static void close_source(void *state)
{
    struct off_cpu *off_cpu = state;

    off_cpu->control->resumed_ns = 0;
    if (off_cpu->retake)
        event_free(off_cpu->retake);
    ledger_clear(&off_cpu->ledger);
    free(off_cpu);
}

const struct source_ops off_cpu_source = {
    .is_wanted = is_wanted,
    .describe = describe,
    .configure = configure,
    .open = open_source,
    .set_sampling = set_sampling,
    .note_runtime = note_runtime,
    .before_drain = before_drain,
    .before_chains_go = before_chains_go,
    .take_record = take_record,
    .amend = amend,
    .close = close_source,
};
