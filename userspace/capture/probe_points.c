#include "capture/probe_points.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"

#define TYPE_MAX_BYTES 64
#define KERNEL_ENOTSUPP 524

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

/* An event of one task puts breakpoints into that process alone, but cannot be inherited: the
 * kernel would look for the file's path in the memory of whoever forks. Children have to be seen
 * from their first call, so any target that can have some gets breakpoints in every process. */
static pid_t only_task(const struct capture_config *config)
{
    const struct capture_target *target = &config->target;
    bool is_one_thread = target->tids.len == 1 && !target->pids.len && !target->follows_command;

    return is_one_thread && !config->probe.kernel_symbol ? (pid_t)target->tids.items[0] : -1;
}

static struct error *explain(const struct probe_config *probe, int errnum)
{
    if (probe->kernel_symbol && errnum == ENOENT)
        return error_new("%s: the kernel has no such function; see /proc/kallsyms", probe->text);
    if (probe->kernel_symbol && errnum == EADDRNOTAVAIL)
        return error_new("%s: the kernel has several functions of that name", probe->text);
    if (probe->kernel_symbol && errnum == EINVAL)
        return error_new("%s: the kernel does not let that function be probed", probe->text);
    if (errnum == KERNEL_ENOTSUPP || errnum == EOPNOTSUPP || errnum == ENOEXEC)
        return error_new("%s: the kernel cannot probe its first instruction", probe->text);
    if (errnum == EACCES || errnum == EPERM)
        return error_new("%s: not allowed to set a probe, which takes CAP_SYS_ADMIN", probe->text);
    return error_errno(errnum, "%s: cannot set a probe", probe->text);
}

static struct error *insert_all(struct probe_points *points, const struct capture_config *config,
                                int program_fd)
{
    const struct probe_config *probe = &config->probe;
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", probe->file_fd);
    size_t count = probe->kernel_symbol ? 1 : probe->offset_count;
    pid_t task = only_task(config);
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
            return explain(probe, errno);
        points->fds[points->len++] = fd;
        if (ioctl(fd, PERF_EVENT_IOC_SET_BPF, program_fd))
            return error_errno(errno, "%s: cannot attach the sampler", probe->text);
    }
    return NULL;
}

struct error *probe_points_insert(struct probe_points *points, const struct capture_config *config,
                                  int program_fd)
{
    struct error *error = insert_all(points, config, program_fd);

    if (error)
        probe_points_remove(points);
    return error;
}

void probe_points_remove(struct probe_points *points)
{
    while (points->len)
        fd_close(&points->fds[--points->len]);
}
