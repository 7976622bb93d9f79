/* Events on the target's threads, which the threads and processes that they start inherit.
 *
 * An inherited event can write to a ring only if it is bound to one CPU. So each thread has two
 * events for each CPU: a clock, and one for side-band records, which goes on during a pause. */
#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/file.h"
#include "capture/perf/scope.h"
#include "event/open.h"
#include "process/proc.h"

/* A thread that starts while its process is being attached to may be missing from the list. */
#define MAX_LISTINGS 8

struct task_cpu {
    uint32_t number;
    int samples_fd; /* borrowed; -1 where the CPU is not sampled */
    struct perf_ring sideband_buffer;
    struct sideband_ring sideband;
};

struct fd_list {
    int *items;
    size_t len;
    size_t capacity;
};

struct task_scope {
    const struct scope_setup *setup;
    VEC(struct task_cpu) cpus;
    struct fd_list clocks;
    struct fd_list sidebands;
    struct u64_map watched; /* the threads that have side-band events; the values mean nothing */
    bool is_sampling;
};

static struct error *open_cpu(struct task_scope *scope, uint32_t number)
{
    const struct scope_setup *setup = scope->setup;
    const struct id_list *wanted = &setup->config->target.cpus;
    struct perf_ring_config ring = setup->samples->config;
    struct task_cpu cpu = {.number = number, .samples_fd = -1};

    ring.bytes = setup->sideband_bytes;
    ring.wake_bytes = ring.bytes / 4;
    if (!wanted->len || id_list_has(wanted, number))
        TRY(sample_rings_add(setup->samples, number, &cpu.samples_fd));
    TRY(perf_ring_open(&ring, number, &cpu.sideband_buffer));
    cpu.sideband.header = cpu.sideband_buffer.page;
    VEC_PUSH(&scope->cpus, cpu);
    return NULL;
}

static struct error *open_event(const struct perf_event_attr *attr, uint32_t tid, uint32_t cpu,
                                int ring_fd, struct fd_list *fds)
{
    int fd = event_open(attr, (int)tid, (int)cpu, -1);

    if (fd < 0 && errno == ESRCH)
        return NULL; /* it has just ended */
    if (fd < 0 && errno == EMFILE)
        return error_new("perf events need two open files for each thread and CPU: raise "
                         "`ulimit -n`, or name fewer threads with --tid");
    if (fd >= 0)
        VEC_PUSH(fds, fd);
    if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring_fd))
        return error_errno(errno, "cannot open a perf event on thread %u", tid);
    return NULL;
}

static struct error *sample_thread(struct task_scope *scope, uint32_t tid, bool is_inherited)
{
    struct perf_event_attr attr = scope->setup->clock;
    size_t first = scope->clocks.len;

    attr.inherit = is_inherited;
    VEC_FOR_EACH(cpu, &scope->cpus) {
        if (cpu->samples_fd >= 0)
            TRY(open_event(&attr, tid, cpu->number, cpu->samples_fd, &scope->clocks));
    }
    for (size_t i = first; scope->is_sampling && i < scope->clocks.len; i++)
        ioctl(scope->clocks.items[i], PERF_EVENT_IOC_ENABLE, 0);
    return NULL;
}

static struct error *watch_thread(struct task_scope *scope, uint32_t tid)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .inherit = 1,
        .exclude_kernel = 1,
    };

    sideband_request_records(&attr);
    sideband_set_format(&attr);
    VEC_FOR_EACH(cpu, &scope->cpus)
        TRY(open_event(&attr, tid, cpu->number, cpu->sideband_buffer.fd, &scope->sidebands));
    return NULL;
}

static void collect(void *state)
{
    struct task_scope *scope = state;

    VEC_FOR_EACH(cpu, &scope->cpus)
        sideband_collect(scope->setup->sideband, &cpu->sideband);
}

/* A task whose start we were told of has inherited its events; more would count it twice. */
static void note_heirs(struct task_scope *scope)
{
    collect(scope);
    VEC_FOR_EACH(queued, &scope->setup->sideband->queue) {
        if (queued->record.type == SIDE_FORK)
            u64_map_put(&scope->watched, queued->record.tid, scope);
    }
}

static struct error *attach(struct task_scope *scope, uint32_t pid, bool samples_all)
{
    bool has_found_more = true;

    for (int listing = 0; has_found_more && listing < MAX_LISTINGS; listing++) {
        AUTO_VEC struct id_list tids = {0};

        proc_list_threads(pid, &tids);
        note_heirs(scope);
        has_found_more = false;
        VEC_FOR_EACH(tid, &tids) {
            if (u64_map_put(&scope->watched, *tid, scope))
                continue;
            has_found_more = true;
            TRY(watch_thread(scope, *tid));
            if (samples_all)
                TRY(sample_thread(scope, *tid, true));
        }
    }
    return NULL;
}

static struct error *follow(void *state, uint32_t pid)
{
    return attach(state, pid, true);
}

/* Any thread of its process may map the code that a sampled thread runs. */
static struct error *attach_threads(struct task_scope *scope, const struct capture_target *target)
{
    for (size_t i = 0; i < target->tids.len; i++) {
        uint32_t tid = target->tids.items[i];
        uint32_t pid = proc_pid_of_thread(tid);
        const struct id_list earlier = {.items = target->tids.items, .len = i};

        if (!pid || id_list_has(&target->pids, pid) || id_list_has(&earlier, tid))
            continue;
        TRY(attach(scope, pid, false));
        TRY(sample_thread(scope, tid, false));
    }
    return NULL;
}

static struct error *open_scope(const struct scope_setup *setup, void **state)
{
    struct task_scope *scope = *state = xcalloc(1, sizeof(*scope));
    const struct capture_target *target = &setup->config->target;
    AUTO_VEC struct id_list present = {0};

    scope->setup = setup;
    TRY(present_cpus_read(&present));
    VEC_FOR_EACH(number, &target->cpus) {
        if (!id_list_has(&present, *number))
            return error_new("CPU %u: no such CPU; see " ONLINE_CPUS_PATH, *number);
    }
    VEC_FOR_EACH(number, &present)
        TRY(open_cpu(scope, *number));
    VEC_FOR_EACH(pid, &target->pids)
        TRY(follow(scope, *pid));
    return attach_threads(scope, target);
}

static void close_all(struct fd_list *fds)
{
    VEC_FOR_EACH(fd, fds)
        fd_close(fd);
    VEC_FREE(fds);
}

static void close_scope(void *state)
{
    struct task_scope *scope = state;

    close_all(&scope->clocks);
    close_all(&scope->sidebands);
    VEC_FOR_EACH(cpu, &scope->cpus)
        perf_ring_close(&cpu->sideband_buffer);
    VEC_FREE(&scope->cpus);
    u64_map_free(&scope->watched);
    free(scope);
}

static void set_sampling(void *state, bool is_sampling)
{
    struct task_scope *scope = state;

    scope->is_sampling = is_sampling;
    VEC_FOR_EACH(fd, &scope->clocks)
        ioctl(*fd, is_sampling ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

/* A reading includes the heirs, living or not, and the time in the kernel even where that is
 * excluded from samples. */
static struct clock_reading read_clocks(const void *state)
{
    const struct task_scope *scope = state;
    struct clock_reading sum = {0};

    VEC_FOR_EACH(fd, &scope->clocks) {
        struct clock_reading reading = clock_reading_take(*fd);

        sum.counted_ns += reading.counted_ns;
        sum.lost += reading.lost;
    }
    return sum;
}

const struct scope_ops task_scope = {
    .open = open_scope,
    .close = close_scope,
    .set_sampling = set_sampling,
    .collect = collect,
    .read = read_clocks,
    .follow = follow,
};
