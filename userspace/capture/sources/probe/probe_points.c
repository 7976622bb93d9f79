#include "capture/sources/probe/probe_points.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/loop.h"

#define TYPE_MAX_BYTES 64
#define KERNEL_ENOTSUPP 524
#define MAX_LISTINGS 16
#define PIN_PERIOD_NS (2 * NS_PER_MS)

static struct error *read_pmu_type(const struct probe_config *probe, uint32_t *type)
{
    const char *kind = probe->kernel_symbol ? "kprobe" : "uprobe";
    AUTO_FREE char *path = xasprintf("/sys/bus/event_source/devices/%s/type", kind);
    AUTO_BYTES struct bytes text = {0};

    if (access(path, F_OK) && errno == ENOENT) {
        return error_new("%s: this kernel has no %ss (it needs CONFIG_%cPROBE_EVENTS)", probe->text,
                         kind, probe->kernel_symbol ? 'K' : 'U');
    }
    TRY(file_read(path, TYPE_MAX_BYTES, &text));
    *type = (uint32_t)strtoul((const char *)text.items, NULL, 10);
    return NULL;
}

struct error *probe_points_check(const struct probe_config *probe)
{
    uint32_t type;

    return read_pmu_type(probe, &type);
}

static bool is_one_thread(const struct capture_target *target)
{
    return target->tids.len == 1 && !target->pids.len && !target->follows_command;
}

/* Any process may take a name or join a cgroup, and has to be seen from its first call after that.
 * So only a target that is a list of tasks can spare the others. */
static bool has_task_events(const struct capture_config *config)
{
    const struct capture_target *target = &config->target;

    return !config->probe.kernel_symbol && !is_one_thread(target) &&
           (target->pids.len || target->tids.len || target->follows_command);
}

static const char *title_of(const struct probe_points *points)
{
    return points->places ? points->title : points->setup->config->probe.text;
}

static struct error *explain(const struct probe_points *points, int errnum)
{
    const struct probe_config *probe = &points->setup->config->probe;
    const char *title = title_of(points);

    if (probe->kernel_symbol && errnum == ENOENT)
        return error_new("%s: the kernel has no such function; see /proc/kallsyms", title);
    if (probe->kernel_symbol && errnum == EADDRNOTAVAIL)
        return error_new("%s: the kernel has several functions of that name", title);
    if (probe->kernel_symbol && errnum == EINVAL)
        return error_new("%s: the kernel does not let that function be probed", title);
    if (errnum == KERNEL_ENOTSUPP || errnum == EOPNOTSUPP || errnum == ENOEXEC)
        return error_new("%s: the kernel cannot probe its first instruction", title);
    if (errnum == EACCES || errnum == EPERM)
        return error_new("%s: not allowed to set a probe, which takes CAP_SYS_ADMIN", title);
    if (errnum == EMFILE)
        return error_new("%s: a probe takes a descriptor for each thread; raise `ulimit -Hn`",
                         title);
    return error_errno(errnum, "%s: cannot set a probe", title);
}

static struct error *insert_by_path(struct probe_points *points)
{
    const struct capture_config *config = points->setup->config;
    const struct probe_config *probe = &config->probe;
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", probe->file_fd);
    size_t count = probe->kernel_symbol ? 1 : probe->offset_count;
    pid_t task = is_one_thread(&config->target) && !probe->kernel_symbol
                     ? (pid_t)config->target.tids.items[0]
                     : -1;
    /* The program runs on every CPU, whichever the event belongs to. */
    int cpu = task < 0 ? MAX(sched_getcpu(), 0) : -1;
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .config1 = (uintptr_t)(probe->kernel_symbol ? probe->kernel_symbol : path),
    };

    TRY(read_pmu_type(probe, &attr.type));
    for (size_t i = 0; i < count; i++) {
        attr.config2 = probe->kernel_symbol ? 0 : probe->offsets[i];

        int fd = (int)syscall(SYS_perf_event_open, &attr, task, cpu, -1, PERF_FLAG_FD_CLOEXEC);

        if (fd < 0)
            return explain(points, errno);
        points->fds[points->len++] = fd;
        if (ioctl(fd, PERF_EVENT_IOC_SET_BPF, points->program_fd))
            return error_errno(errno, "%s: cannot attach the sampler", probe->text);
    }
    return NULL;
}

static void on_pin_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    bpf_capture_sync(context);
}

static void list_processes(const struct probe_points *points, struct id_list *pids)
{
    if (points->only_pids)
        VEC_APPEND(pids, points->only_pids->items, points->only_pids->len);
    else
        bpf_capture_list_targets(points->setup->capture, pids);
}

/* A thread that has no event yet passes none on, so the target is listed until it shows no such
 * one. Each listing takes less time than the one before, unless the target starts tasks all the
 * time. */
struct error *probe_points_follow(struct probe_points *points)
{
    const struct source_setup *setup = points->setup;
    bool has_grown = points->event.id;
    int errnum = 0;

    for (int listing = 0; has_grown && listing < MAX_LISTINGS; listing++) {
        AUTO_VEC struct id_list pids = {0};

        has_grown = false;
        list_processes(points, &pids);
        for (size_t i = 0; !errnum && i < pids.len; i++)
            errnum = probe_tasks_add_process(&points->tasks, pids.items[i], &has_grown);
    }
    if (points->tasks.needs_pins && !points->pin_timer) {
        points->pin_timer = event_new(setup->loop, -1, EV_PERSIST, on_pin_timer, setup->capture);
        loop_arm(points->pin_timer, PIN_PERIOD_NS);
    }
    return errnum ? explain(points, errnum) : NULL;
}

static struct error *define_event(struct probe_points *points)
{
    const struct capture_config *config = points->setup->config;
    AUTO_VEC struct uprobe_places copies = {0};

    for (size_t i = 0; i < config->probe.offset_count; i++)
        VEC_PUSH(&copies, (struct uprobe_place){config->probe.file_fd, config->probe.offsets[i]});

    AUTO_ERROR struct error *undefined =
        uprobe_event_define(&points->event, points->places ?: &copies);

    if (undefined && (undefined->errnum == EACCES || undefined->errnum == EPERM))
        return error_new(
            "%s: to touch no other process, a probe takes root, and CAP_SYS_ADMIN or a "
            "writable /sys/kernel/tracing%s",
            title_of(points), points->places ? "" : "; a single --tid, or -a, takes neither");
    TRY_CONTEXT(TAKE(undefined), "%s", title_of(points));
    return NULL;
}

struct error *probe_points_prepare(struct probe_points *points, struct event *ready)
{
    AUTO_VEC struct id_list pids = {0};

    TRY(define_event(points));
    list_processes(points, &pids);
    probe_primer_start(&points->primer, points->event.id, &pids, ready);
    return NULL;
}

static struct error *insert_in_tasks(struct probe_points *points)
{
    const struct capture_config *config = points->setup->config;

    if (!points->event.id)
        TRY(define_event(points));
    points->tasks = (struct probe_tasks){points->event.id, .program_fd = points->program_fd};
    VEC_FOR_EACH(tid, &config->target.tids) {
        int errnum = probe_tasks_add_thread(&points->tasks, *tid);

        if (errnum)
            return explain(points, errnum);
    }
    return probe_points_follow(points);
}

struct error *probe_points_insert(struct probe_points *points)
{
    struct error *error = points->places || has_task_events(points->setup->config)
                              ? insert_in_tasks(points)
                              : insert_by_path(points);

    probe_primer_free(&points->primer);
    if (error)
        probe_points_remove(points);
    points->are_inserted = !error;
    return error;
}

void probe_points_remove(struct probe_points *points)
{
    while (points->len)
        fd_close(&points->fds[--points->len]);
    loop_release_event(&points->pin_timer);
    probe_primer_free(&points->primer);
    probe_tasks_free(&points->tasks);
    u64_map_free(&points->in_exec);
    uprobe_event_remove(&points->event);
    points->are_inserted = false;
}

static void pin(struct probe_points *points, const struct process_event *fork)
{
    const struct source_setup *setup = points->setup;

    if (probe_tasks_pin(&points->tasks, fork, setup->sampler->clock_offset_ns) ||
        points->has_warned_of_pins)
        return;
    points->has_warned_of_pins = true;
    notice(setup->notices, NOTICE_WARNING,
           "PID %u forked early, or from a new thread. Before Linux 6.12, the probe can then miss "
           "calls for 2 ms%s",
           fork->parent_pid,
           points->places ? "" : "; -a misses none, but slows every process that maps the file");
}

static void renew(struct probe_points *points, uint32_t pid)
{
    if (!points->setup->config->target.tids.len)
        probe_tasks_renew(&points->tasks, pid);
    if (points->has_warned_of_exec)
        return;
    points->has_warned_of_exec = true;
    notice(points->setup->notices, NOTICE_WARNING,
           "PID %u ran a program that is set-user-ID, has capabilities or cannot be read. The "
           "kernel takes the probe out of those, so calls may be missing%s",
           pid, points->places ? "" : "; -a misses none");
}

/* The kernel ends the perf events of a process that an exec leaves undumpable. It reports that as
 * an exit, between the exec and the first mapping. */
void probe_points_note_event(struct probe_points *points, const struct process_event *event)
{
    if (!points->event.id || !event->pid)
        return;

    bool was_in_exec = u64_map_remove(&points->in_exec, event->pid);

    if (event->type == PROCESS_LEADER_EXIT) {
        probe_tasks_unpin(&points->tasks, event->pid);
        if (was_in_exec)
            renew(points, event->pid);
    } else if (bpf_capture_is_target(points->setup->capture, event->pid)) {
        if (event->type == PROCESS_FORK && points->tasks.needs_pins &&
            (!points->only_pids || id_list_has(points->only_pids, event->parent_pid)))
            pin(points, event);
        if (event->type == PROCESS_EXEC)
            u64_map_put(&points->in_exec, event->pid, points);
    }
}
