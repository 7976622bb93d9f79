#include "event/counters.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "event/online_cpus.h"
#include "event/open.h"

#define ANY (-1)
#define MAX_ATTEMPTS 4

struct descriptor {
    int fd;
    size_t place; /* a thread or a CPU; the descriptors of one are neighbours */
    struct reading last;
};

struct counter {
    struct counter_state state;
    VEC(struct descriptor) descriptors;

    /* It follows tasks on only some CPUs, so time that it did not run is no sign of sharing. */
    bool is_partial;
};

struct counters {
    VEC(struct counter) events;
    bool starts_on_exec;
};

struct opener {
    const struct counter_scope *scope;
    struct id_list online;
    struct id_list threads; /* of the scope's processes, sorted */
    const struct event_spec *spec;
    struct counter *counter;
    size_t place;
};

static void opener_free(struct opener *opener)
{
    VEC_FREE(&opener->online);
    VEC_FREE(&opener->threads);
}

static bool has_tasks(const struct counter_scope *scope)
{
    return scope->command_pid || scope->pids->len || scope->tids->len;
}

static void close_counter(struct counter *counter)
{
    VEC_FOR_EACH(descriptor, &counter->descriptors)
        fd_close(&descriptor->fd);
    VEC_FREE(&counter->descriptors);
}

void counters_release(struct counters **reference)
{
    struct counters *counters = TAKE(*reference);

    if (!counters)
        return;
    VEC_FOR_EACH(counter, &counters->events)
        close_counter(counter);
    VEC_FREE(&counters->events);
    free(counters);
}

/* These return 0 or an errno. */
static int open_one(struct opener *opener, const struct event_variant *variant, int task, int cpu,
                    bool inherits)
{
    const struct counter_scope *scope = opener->scope;
    struct perf_event_attr attr = variant->attr;
    bool is_cgroup = scope->cgroup_fd >= 0;

    attr.size = sizeof(attr);
    attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    attr.sample_period = attr.freq = attr.precise_ip = 0;
    attr.disabled = 1;
    attr.inherit = inherits;
    attr.enable_on_exec = scope->command_pid != 0;
    if (opener->counter->state.is_user_only)
        attr.exclude_kernel = attr.exclude_hv = 1;

    int fd = is_cgroup ? (int)syscall(SYS_perf_event_open, &attr, scope->cgroup_fd, cpu, -1,
                                      PERF_FLAG_FD_CLOEXEC | PERF_FLAG_PID_CGROUP)
                       : event_open(&attr, task, cpu, -1);

    if (fd < 0)
        return errno == ESRCH ? 0 : errno; /* the thread has just ended */
    VEC_PUSH(&opener->counter->descriptors, {.fd = fd, .place = opener->place});
    return 0;
}

static bool is_counted_on(const struct opener *opener, const struct event_variant *variant,
                          uint32_t cpu)
{
    const struct id_list *chosen = opener->scope->cpus;

    return event_variant_runs_on(variant, cpu) && (!chosen->len || id_list_has(chosen, cpu));
}

static int open_on_cpus(struct opener *opener, const struct event_variant *variant, int task,
                        bool inherits)
{
    VEC_FOR_EACH(cpu, &opener->online) {
        if (!is_counted_on(opener, variant, *cpu))
            continue;
        opener->place += task == ANY;

        int errnum = open_one(opener, variant, task, (int)*cpu, inherits);

        if (errnum)
            return errnum;
    }
    return 0;
}

static int open_task(struct opener *opener, int task, bool inherits)
{
    opener->place++;
    VEC_FOR_EACH(variant, &opener->spec->variants) {
        int errnum = task == ANY || opener->scope->cpus->len
                         ? open_on_cpus(opener, variant, task, inherits)
                         : open_one(opener, variant, task, ANY, inherits);

        if (errnum)
            return errnum;
    }
    return 0;
}

static int open_everywhere(struct opener *opener)
{
    const struct counter_scope *scope = opener->scope;
    int errnum = 0;

    if (!has_tasks(scope))
        return open_task(opener, ANY, false);
    if (scope->command_pid)
        return open_task(opener, (int)scope->command_pid, true);
    for (size_t i = 0; !errnum && i < opener->threads.len; i++)
        errnum = open_task(opener, (int)opener->threads.items[i], true);
    for (size_t i = 0; !errnum && i < scope->tids->len; i++) {
        const struct id_list earlier = {scope->tids->items, i, i};
        uint32_t tid = scope->tids->items[i];

        if (!id_list_has(&opener->threads, tid) && !id_list_has(&earlier, tid))
            errnum = open_task(opener, (int)tid, false);
    }
    return errnum;
}

static bool covers_every_cpu(const struct opener *opener)
{
    VEC_FOR_EACH(cpu, &opener->online) {
        bool is_covered = false;

        VEC_FOR_EACH(variant, &opener->spec->variants)
            is_covered |= is_counted_on(opener, variant, *cpu);
        if (!is_covered)
            return false;
    }
    return true;
}

static struct error *explain_refusal(const struct opener *opener, int errnum)
{
    const struct counter_scope *scope = opener->scope;
    const struct perf_event_attr *attr = &opener->spec->variants.items[0].attr;
    const char *need = "sudo, or `sysctl kernel.perf_event_paranoid=2`";

    if (errnum == EMFILE)
        return error_new("cannot count %s: each event takes a descriptor for each thread or CPU; "
                         "raise `ulimit -Hn`, or choose fewer with -e",
                         opener->spec->name);
    if ((errnum != EACCES && errnum != EPERM) || !geteuid())
        return event_open_error(opener->spec, errnum);
    if (!has_tasks(scope))
        need = "sudo, or `sysctl kernel.perf_event_paranoid=0`, to count a cgroup or whole CPUs";
    else if (attr->exclude_user)
        need = "sudo, or `sysctl kernel.perf_event_paranoid=1`, to count the kernel";
    else if (!scope->command_pid)
        need = "sudo, unless the process is yours and kernel.perf_event_paranoid is at most 2";
    return error_new("cannot count %s: permission denied; it takes %s", opener->spec->name, need);
}

static struct error *open_counter(struct opener *opener)
{
    const struct event_spec *spec = opener->spec;
    const struct event_variant *first = &spec->variants.items[0];
    struct counter *counter = opener->counter;
    bool follows_tasks = has_tasks(opener->scope);

    if (spec->lacks_tracefs)
        return event_open_error(spec, ENOENT);
    if (first->is_uncore && (follows_tasks || opener->scope->cgroup_fd >= 0))
        return error_new("%s counts for a whole socket, not for a process: use -a", spec->name);

    int errnum = open_everywhere(opener);

    if ((errnum == EACCES || errnum == EPERM) && follows_tasks && !first->attr.exclude_user &&
        !first->attr.exclude_kernel) {
        close_counter(counter);
        counter->state.is_user_only = true;
        errnum = open_everywhere(opener);
    }
    counter->is_partial = follows_tasks && !covers_every_cpu(opener);
    if (!errnum)
        return NULL;
    if (!event_is_unsupported(errnum))
        return explain_refusal(opener, errnum);
    close_counter(counter);
    counter->state = (struct counter_state){.errnum = errnum};
    return NULL;
}

static int compare_ids(const void *a, const void *b)
{
    return COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

static void list_threads(const struct id_list *pids, struct id_list *out)
{
    size_t kept = 0;

    out->len = 0;
    VEC_FOR_EACH(pid, pids) {
        AUTO_FREE char *path = xasprintf("/proc/%u/task", *pid);
        DIR *folder = opendir(path);

        if (!folder)
            continue;
        for (struct dirent *entry; (entry = readdir(folder));) {
            if (entry->d_name[0] != '.')
                VEC_PUSH(out, (uint32_t)strtoul(entry->d_name, NULL, 10));
        }
        closedir(folder);
    }
    VEC_SORT(out, compare_ids);
    VEC_FOR_EACH(tid, out) {
        if (!kept || out->items[kept - 1] != *tid)
            out->items[kept++] = *tid;
    }
    out->len = kept;
}

static bool has_new_threads(const struct opener *opener)
{
    AUTO_VEC struct id_list now = {0};
    const struct id_list *known = &opener->threads;

    list_threads(opener->scope->pids, &now);
    VEC_FOR_EACH(tid, &now) {
        if (!known->len || !bsearch(tid, known->items, known->len, sizeof(*tid), compare_ids))
            return true;
    }
    return false;
}

static struct error *read_online(struct opener *opener)
{
    TRY(online_cpus_read(&opener->online));
    VEC_FOR_EACH(cpu, opener->scope->cpus) {
        if (!id_list_has(&opener->online, *cpu))
            return error_new("CPU %u: no such CPU is online; see " ONLINE_CPUS_PATH, *cpu);
    }
    return NULL;
}

static struct error *open_all(struct opener *opener, const struct event_specs *specs,
                              struct counters **out)
{
    AUTO_COUNTERS struct counters *counters = xcalloc(1, sizeof(*counters));

    counters->starts_on_exec = opener->scope->command_pid != 0;
    list_threads(opener->scope->pids, &opener->threads);
    VEC_FOR_EACH(spec, specs) {
        VEC_PUSH(&counters->events, {0});
        opener->spec = spec;
        opener->counter = &counters->events.items[counters->events.len - 1];
        TRY(open_counter(opener));
    }
    *out = TAKE(counters);
    return NULL;
}

/* Nothing tells which counters a thread that began meanwhile has inherited, so we start anew. */
struct error *counters_open(const struct event_specs *specs, const struct counter_scope *scope,
                            const struct notice_sink *notices, struct counters **out)
{
    AUTO(opener_free) struct opener opener = {.scope = scope};

    TRY(read_online(&opener));
    for (int attempt = 1;; attempt++) {
        TRY(open_all(&opener, specs, out));
        if (!has_new_threads(&opener))
            return NULL;
        if (attempt == MAX_ATTEMPTS)
            break;
        counters_release(out);
    }
    notice(notices, NOTICE_WARNING,
           "threads began while the counters were being opened, and those may not be counted");
    return NULL;
}

void counters_start(struct counters *counters)
{
    if (counters->starts_on_exec)
        return;
    VEC_FOR_EACH(counter, &counters->events) {
        VEC_FOR_EACH(descriptor, &counter->descriptors)
            ioctl(descriptor->fd, PERF_EVENT_IOC_ENABLE, 0);
    }
}

struct counter_state counters_state(const struct counters *counters, size_t event)
{
    return counters->events.items[event].state;
}

static uint64_t growth(uint64_t now, uint64_t before)
{
    return now > before ? now - before : 0;
}

static void add_place(const struct counter *counter, struct count *count, struct reading *place)
{
    if (counter->is_partial)
        place->enabled_ns = place->running_ns;
    count_add(count, *place);
    *place = (struct reading){0};
}

void counters_read(struct counters *counters, size_t event, struct count *recent,
                   struct count *total)
{
    struct counter *counter = &counters->events.items[event];
    struct reading recent_place = {0}, total_place = {0};

    *recent = *total = (struct count){0};
    for (size_t i = 0; i < counter->descriptors.len; i++) {
        struct descriptor *descriptor = &counter->descriptors.items[i];
        struct reading last = descriptor->last, now;

        if (read(descriptor->fd, &now, sizeof(now)) != sizeof(now))
            now = last;
        descriptor->last = now;
        reading_join(&total_place, now);
        reading_join(&recent_place, (struct reading){growth(now.value, last.value),
                                                     growth(now.enabled_ns, last.enabled_ns),
                                                     growth(now.running_ns, last.running_ns)});
        if (i + 1 == counter->descriptors.len || descriptor[1].place != descriptor->place) {
            add_place(counter, recent, &recent_place);
            add_place(counter, total, &total_place);
        }
    }
}
