/* The perf backend: the kernel copies the registers and the stack of each sample into a ring, and
 * the session's unwinder walks them. It needs no BPF, and for a user's own tasks no privilege. */
#include "capture/perf/perf_capture.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/file.h"
#include "base/own_limits.h"
#include "base/pattern.h"
#include "capture/backend.h"
#include "capture/mode.h"
#include "capture/perf/registers.h"
#include "capture/perf/ring_plan.h"
#include "capture/perf/sample_maker.h"
#include "capture/perf/scope.h"
#include "capture/perf/task_cgroups.h"
#include "capture/sizes.h"
#include "event/open.h"
#include "process/identity.h"
#include "process/kernel_clock.h"
#include "process/proc.h"

#define DRAIN_PERIOD_NS (500 * NS_PER_MS)

/* A sample has its time a little before it is in the ring. */
#define WRITE_MAX_NS (10 * NS_PER_MS)

/* Where every tick gives a sample, less unsampled time than both of these is rounding. */
#define UNSAMPLED_MIN_PERCENT 1
#define UNSAMPLED_MIN_PERIODS 4

#define FRAME_NAME_UNSAMPLED "[unsampled]"
#define FRAME_NAME_KERNEL_OR_UNSAMPLED "[kernel or unsampled]"

struct perf_capture {
    struct capture_handlers handlers;
    struct scope_setup setup;
    const struct scope_ops *scope;
    void *scope_state;
    struct sample_rings samples;
    struct sideband sideband;
    struct task_table tasks;
    struct task_cgroups cgroups;
    struct sample_maker *maker;
    struct pattern *comm_pattern; /* or NULL */
    int64_t clock_offset_ns;
    uint64_t synced_ns;  /* events up to here have been handed over */
    uint64_t drained_ns; /* when the last drain began */

    uint64_t samples_read; /* those that a filter refused too */
    uint64_t samples_passed;
    uint64_t lost_in_records; /* the sum of PERF_RECORD_LOST */
    uint64_t lost_reported;
    uint64_t unsampled_reported; /* in periods */
    uint64_t unsampled_passed;
    uint64_t counted_at_report_ns;
    bool has_warned_of_unsampled;
};

static uint64_t period_ns(const struct perf_capture *capture)
{
    return capture->setup.clock.sample_period;
}

/* /proc tells the names that no record has: those of tasks that ran before we did. */
static void learn_comm(struct perf_capture *capture, uint32_t pid, uint32_t tid)
{
    struct task *task = task_table_get(&capture->tasks, pid, tid);
    AUTO_BYTES struct bytes text = {0};

    if (!*task->comm && !task->exited_ns && proc_read_entry(tid, "comm", KIB, &text) && text.len)
        memcpy(task->comm, text.items, MIN(text.len, COMM_BYTES) - 1); /* less its newline */
}

static void pass_event(void *context, const struct process_event *event)
{
    struct perf_capture *capture = context;

    if (event->type == PROCESS_EVENTS_LOST) {
        U64_MAP_FOR_EACH(slot, &capture->tasks.by_tid) {
            struct task *task = slot->value;

            if (!task->exited_ns)
                memset(task->comm, 0, COMM_BYTES);
            task->entry_sp = 0;
        }
    }
    capture->handlers.on_event(capture->handlers.context, event);
}

/* A child may be gone before we could ask for its name, which it has from its parent. */
static void learn_parents(struct perf_capture *capture, size_t first)
{
    for (size_t i = first; i < capture->sideband.queue.len; i++) {
        const struct side_record *record = &capture->sideband.queue.items[i].record;

        if (record->type == SIDE_FORK && record->parent_pid)
            learn_comm(capture, record->parent_pid, record->parent_tid);
    }
}

static void deliver_events(struct perf_capture *capture, uint64_t until_ns)
{
    sideband_deliver(&capture->sideband, until_ns, pass_event, capture);
    capture->synced_ns = MAX(capture->synced_ns, until_ns);
}

static void introduce(struct perf_capture *capture, const struct sample *head)
{
    struct task *leader = task_table_get(&capture->tasks, head->pid, head->pid);
    struct process_record record = {RECORD_PROCESS, head->pid, head->time_ns, head->image};

    if (!leader->is_introduced)
        capture->handlers.on_process(capture->handlers.context, &record);
    leader->is_introduced = true;
}

static void take_sample(struct perf_capture *capture, const struct sample_record *record)
{
    const struct record_origin *origin = &record->origin;
    struct captured_sample sample;

    capture->samples_read++;
    /* A process outside our PID namespace has the number 0, as a reaped one may have had. */
    if (!origin->pid || origin->pid == RECORD_REAPED_ID)
        return;
    deliver_events(capture, origin->time_ns);
    learn_comm(capture, origin->pid, origin->pid);
    if (origin->tid != RECORD_REAPED_ID)
        learn_comm(capture, origin->pid, origin->tid);

    struct sample *head = sample_maker_make(capture->maker, &capture->tasks, record, &sample);

    if (capture->comm_pattern && !pattern_matches(capture->comm_pattern, head->comm))
        return;

    const struct task_cgroup *cgroup =
        task_cgroups_find(&capture->cgroups, head, record->cgroup_id);

    if (!cgroup->is_in_target)
        return;
    head->cgroup = cgroup->hash;
    sample.cgroup_names = (struct span){cgroup->names.items, cgroup->names.len};
    introduce(capture, head);
    capture->samples_passed++;
    capture->handlers.on_sample(capture->handlers.context, &sample);
}

static void take_record(void *context, uint32_t type, struct span bytes)
{
    struct perf_capture *capture = context;
    struct sample_record sample;
    struct side_record side;

    if (type == PERF_RECORD_SAMPLE) {
        if (sample_record_parse(&capture->setup.clock, bytes, &sample))
            take_sample(capture, &sample);
    } else if (side_record_parse(&capture->setup.clock, bytes, &side)) {
        capture->lost_in_records += side.lost_count;
        capture->sideband.throttle_count += side.type == SIDE_THROTTLE;
    }
}

/* Returns the time up to which it has read. */
static uint64_t read_rings(struct perf_capture *capture)
{
    uint64_t now_ns = kernel_clock_now_ns(capture->clock_offset_ns);
    size_t queued = capture->sideband.queue.len;

    capture->scope->collect(capture->scope_state);
    learn_parents(capture, queued);
    sample_rings_read(&capture->samples, &capture->setup.clock, now_ns, take_record, capture);
    deliver_events(capture, now_ns);
    return now_ns;
}

static void on_filling(int fd, short what, void *context)
{
    (void)fd, (void)what;
    read_rings(context);
}

/* Under such a filter, time that belongs to no known task may be a stranger's. */
static bool has_late_filter(const struct capture_target *target)
{
    return target->comm_regex || target->cgroup_path || target->container_id;
}

static void report_lost(struct perf_capture *capture, uint64_t total)
{
    uint64_t count = total - MIN(total, capture->lost_reported);
    struct sample head = {.count = count, .weight = count * period_ns(capture)};
    struct captured_sample lost = {.head = &head, .is_lost = true, .loss = LOSS_RING_FULL};

    if (!count)
        return;
    capture->lost_reported = total;
    if (has_late_filter(&capture->setup.config->target)) {
        notice(capture->setup.notices, NOTICE_WARNING,
               "counts are up to %" PRIu64 " too low: the ring buffer had no room for that many "
               "samples, of any process; lower --freq",
               count);
        return;
    }
    capture->samples_passed += count;
    capture->handlers.on_sample(capture->handlers.context, &lost);
}

static void warn_of_unsampled(struct perf_capture *capture, double percent, const char *marker)
{
    if (capture->has_warned_of_unsampled)
        return;
    capture->has_warned_of_unsampled = true;
    notice(capture->setup.notices, NOTICE_WARNING,
           "%.0f%% of the CPU time has no stack and %s%s: perf events do not sample %sa task's "
           "time after its last tick",
           percent, marker ? "stands under " : "is left out", marker ?: "",
           capture->setup.clock.exclude_kernel ? "the kernel, or " : "");
}

/* A task's clock counts all of its time. But it first ticks after a whole period, and a tick in the
 * kernel gives no sample where that is excluded. */
static void report_unsampled(struct perf_capture *capture, uint64_t counted_ns)
{
    bool excludes_kernel = capture->setup.clock.exclude_kernel;
    uint64_t due = counted_ns / period_ns(capture);
    uint64_t known = capture->samples_read + capture->lost_reported + capture->unsampled_reported;
    uint64_t count = due - MIN(due, known);
    struct sample head = {.count = count, .weight = count * period_ns(capture)};
    struct captured_sample rest = {.head = &head};
    double percent =
        100 * (double)head.weight / (double)MAX(counted_ns - capture->counted_at_report_ns, 1);
    bool is_much = count >= UNSAMPLED_MIN_PERIODS && percent >= UNSAMPLED_MIN_PERCENT;

    if (!count || !(is_much || excludes_kernel))
        return;
    capture->unsampled_reported += count;
    capture->counted_at_report_ns = counted_ns;
    if (!has_late_filter(&capture->setup.config->target)) {
        rest.marker = excludes_kernel ? FRAME_NAME_KERNEL_OR_UNSAMPLED : FRAME_NAME_UNSAMPLED;
        capture->unsampled_passed += count;
        capture->handlers.on_sample(capture->handlers.context, &rest);
    }
    if (is_much)
        warn_of_unsampled(capture, percent, rest.marker);
}

static uint64_t drain(void *state, bool ends_profile)
{
    struct perf_capture *capture = state;
    uint64_t last_drained_ns = capture->drained_ns;

    /* The reading comes first, so that every sample of the time in it is then read. */
    struct clock_reading reading =
        ends_profile ? capture->scope->read(capture->scope_state) : (struct clock_reading){0};

    capture->drained_ns = read_rings(capture);
    /* A ring tells of a loss only along with its next sample. */
    report_lost(capture, MAX(capture->lost_in_records, reading.lost));
    if (reading.counted_ns)
        report_unsampled(capture, reading.counted_ns);
    task_cgroups_expire(&capture->cgroups);
    if (capture->scope->review_cpus)
        capture->scope->review_cpus(capture->scope_state, last_drained_ns);
    return capture->drained_ns - WRITE_MAX_NS;
}

static bool kernel_takes(const struct perf_event_attr *attr)
{
    AUTO_FD int fd = event_open(attr, 0, -1, -1);

    return fd >= 0;
}

/* Asks for all that is of use, as far as this kernel has it and lets us. */
static struct error *choose_clock(const struct capture_config *config, struct perf_event_attr *attr)
{
    *attr = (struct perf_event_attr){
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = capture_period_ns(config),
        .disabled = 1,
        .exclude_idle = 1,
    };
    sideband_set_format(attr);
    attr->sample_type |= PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_CALLCHAIN;
    if (config->has_timeline)
        attr->sample_type |= PERF_SAMPLE_CPU;
    if (config->unwind == UNWIND_AUTO) {
        attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
        attr->sample_regs_user = user_registers_mask();
        attr->exclude_callchain_user = 1;
    }
    attr->exclude_kernel = attr->exclude_callchain_kernel = !kernel_takes(attr);

    AUTO_FD int fd = event_open(attr, 0, -1, -1);

    if (fd < 0)
        return error_errno(errno, "cannot open a perf event");
    attr->read_format = RECORD_FORMAT_LOST;
    if (!kernel_takes(attr))
        attr->read_format = 0;
    attr->sample_type |= PERF_SAMPLE_CGROUP;
    if (!kernel_takes(attr))
        attr->sample_type &= ~(uint64_t)PERF_SAMPLE_CGROUP;
    return NULL;
}

static void close_scope(struct perf_capture *capture)
{
    if (capture->scope_state)
        capture->scope->close(TAKE(capture->scope_state));
    sample_rings_free(&capture->samples);
}

static struct error *open_scope(struct perf_capture *capture)
{
    const struct capture_config *config = capture->setup.config;
    uint32_t cpus = (uint32_t)sysconf(_SC_NPROCESSORS_ONLN);
    struct ring_plan plan;

    for (uint32_t halvings = 0;
         ring_plan_make(config->frequency_hz, cpus, config->unwind == UNWIND_AUTO, halvings, &plan);
         halvings++) {
        capture->samples.config.bytes = plan.sample_ring_bytes;
        capture->samples.config.wake_bytes = plan.wake_bytes;
        capture->setup.sideband_bytes = plan.sideband_bytes;
        capture->setup.clock.sample_stack_user = plan.copy_bytes;

        AUTO_ERROR struct error *error =
            capture->scope->open(&capture->setup, &capture->scope_state);

        if (!error || error->errnum != ENOMEM)
            return TAKE(error);
        close_scope(capture);
    }
    return error_new("cannot lock the memory for perf's rings: raise `ulimit -l` or "
                     "kernel.perf_event_mlock_kb, or end this user's other profilers");
}

static struct error *open_backend(const struct backend_setup *setup, void **state,
                                  struct backend_traits *traits)
{
    struct perf_capture *capture = *state = xcalloc(1, sizeof(*capture));
    const struct capture_target *target = &setup->config->target;
    bool names_tasks = target->pids.len || target->tids.len || target->follows_command;

    capture->handlers = *setup->handlers;
    capture->setup =
        (struct scope_setup){setup->config, setup->notices, .samples = &capture->samples,
                             .sideband = &capture->sideband};
    capture->scope = names_tasks ? &task_scope : &cpu_scope;
    capture->samples.config = (struct perf_ring_config){
        setup->loop, .is_cpu_wide = !names_tasks, .on_filling = on_filling, .context = capture};
    sideband_set_format(&capture->samples.config.attr);
    capture->sideband.tasks = &capture->tasks;
    capture->maker = sample_maker_new(sizes_kernel_frames());
    capture->clock_offset_ns = -process_identity_clock_offset_ns((uint32_t)getpid());
    capture->drained_ns = kernel_clock_now_ns(capture->clock_offset_ns);
    if (target->comm_regex)
        TRY(pattern_compile(target->comm_regex, &capture->comm_pattern));
    own_limit_raise(RLIMIT_MEMLOCK, RLIM_INFINITY);
    TRY(task_cgroups_open(&capture->cgroups, target));
    TRY(choose_clock(setup->config, &capture->setup.clock));
    TRY(open_scope(capture));
    *traits = (struct backend_traits){
        .drain_period_ns = DRAIN_PERIOD_NS,
        .clock_offset_ns = capture->clock_offset_ns,
    };
    return NULL;
}

static void close_backend(void *state)
{
    struct perf_capture *capture = state;

    close_scope(capture);
    sideband_free(&capture->sideband);
    task_table_free(&capture->tasks);
    task_cgroups_close(&capture->cgroups);
    sample_maker_free(capture->maker);
    pattern_free(capture->comm_pattern);
    free(capture);
}

static void set_sampling(void *state, bool is_sampling)
{
    struct perf_capture *capture = state;

    capture->scope->set_sampling(capture->scope_state, is_sampling);
}

static void follow(void *state, uint32_t pid)
{
    struct perf_capture *capture = state;
    AUTO_ERROR struct error *error =
        capture->scope->follow ? capture->scope->follow(capture->scope_state, pid) : NULL;

    learn_comm(capture, pid, pid);
    if (error)
        notice(capture->setup.notices, NOTICE_WARNING, "the command is not sampled: %s",
               error->message);
}

static uint64_t synced_ns(const void *state)
{
    return ((const struct perf_capture *)state)->synced_ns;
}

static struct capture_stats read_stats(const void *state)
{
    const struct perf_capture *capture = state;

    return (struct capture_stats){
        .samples_taken = capture->samples_passed + capture->unsampled_passed,
        .events_lost = capture->sideband.lost_count,
        .throttle_events = capture->sideband.throttle_count,
        .cpus = capture->samples.rings.len,
    };
}

char *perf_backend_lacks(const struct capture_config *config)
{
    if (config->heap.is_on)
        return xstrdup("the heap");
    if (config->off_cpu.is_beside_cpu)
        return xstrdup("off-CPU time");
    if (capture_has_mode(config))
        return capture_mode_text(config);
    return config->include_idle ? xstrdup("idle CPUs") : NULL;
}

void perf_backend_tell_limits(const void *state)
{
    const struct perf_capture *capture = state;
    const struct perf_event_attr *clock = &capture->setup.clock;
    AUTO_FREE char *stacks =
        clock->sample_stack_user
            ? xasprintf("stacks past %u KiB", (uint32_t)howmany(clock->sample_stack_user, KIB))
            : xstrdup("stacks past 127 frames");

    notice(capture->setup.notices, NOTICE_WARNING, "perf events cannot see %s%s, or %s%s",
           clock->exclude_kernel
               ? "kernel frames (that time stands under " FRAME_NAME_KERNEL_OR_UNSAMPLED "), "
               : "",
           clock->sample_stack_user ? "CPython's and PHP's frames" : "language runtimes' frames",
           stacks,
           capture->scope == &task_scope ? "; the totals lack set-user-ID programs and, on newer "
                                           "kernels, the freeing of a process at its exit"
                                         : "");
}

const struct backend_ops perf_backend = {
    .name = "perf",
    .open = open_backend,
    .close = close_backend,
    .set_sampling = set_sampling,
    .drain = drain,
    .synced_ns = synced_ns,
    .read_stats = read_stats,
    .follow = follow,
};
