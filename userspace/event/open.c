#include "event/open.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"

int event_open(const struct perf_event_attr *attr, int pid, int cpu, int group_fd)
{
    struct perf_event_attr sized = *attr;

    sized.size = sizeof(sized);
    return (int)syscall(SYS_perf_event_open, &sized, pid, cpu, group_fd, PERF_FLAG_FD_CLOEXEC);
}

bool event_is_unsupported(int errnum)
{
    return errnum == ENOENT || errnum == ENODEV || errnum == ENXIO || errnum == EOPNOTSUPP ||
           errnum == EINVAL;
}

static bool has_cycles(void)
{
    struct perf_event_attr attr = {.disabled = 1, .exclude_kernel = 1, .exclude_hv = 1};
    AUTO_FD int fd = event_open(&attr, 0, -1, -1);

    return fd >= 0;
}

static struct error *describe(const struct event_spec *spec, int errnum)
{
    if (spec->lacks_tracefs)
        return error_new("event '%s' needs tracefs: mount -t tracefs none /sys/kernel/tracing",
                         spec->name);
    if (errnum == EACCES || errnum == EPERM)
        return error_new("event '%s': permission denied; run as root or with CAP_PERFMON",
                         spec->name);
    if (!event_is_unsupported(errnum))
        return error_errno(errnum, "cannot open event '%s'", spec->name);

    bool has_counters = has_cycles();
    bool needs_counters =
        spec->kind == EVENT_HARDWARE || spec->kind == EVENT_CACHE || spec->kind == EVENT_RAW;

    return error_new("this host lacks event '%s'%s; %s works, and 'cbpfprof list' shows the rest",
                     spec->name,
                     needs_counters && !has_counters ? ": it has no hardware counters" : "",
                     needs_counters && has_counters ? "cycles" : "cpu-clock");
}

struct error *event_open_error(const struct event_spec *spec, int errnum)
{
    struct error *error = describe(spec, errnum);

    error->errnum = errnum;
    return error;
}

static int try_variant(const struct event_variant *variant)
{
    struct perf_event_attr attr = variant->attr;
    int cpu = variant->is_uncore && variant->cpus.len ? (int)variant->cpus.items[0] : -1;

    attr.disabled = 1;
    attr.precise_ip = 0;

    AUTO_FD int fd = event_open(&attr, cpu < 0 ? 0 : -1, cpu, -1);

    return fd < 0 ? errno : 0;
}

int event_try_counting(const struct event_spec *spec)
{
    int errnum = ENOENT;

    if (spec->lacks_tracefs)
        return errnum;
    for (size_t i = 0; i < spec->variants.len && errnum; i++)
        errnum = try_variant(&spec->variants.items[i]);
    return errnum;
}
