#include "runtime/census.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/loop.h"
#include "process/proc.h"

#define FIRST_PROCESSES 64
#define STEP_NS (2 * NS_PER_MS)
#define PAUSE_NS (20 * NS_PER_MS)

/* Most of them are idle, and have to leave room in the kernel for those that are sampled. */
#define MAX_FOUND 512

/* A process can map any number of files that have a runtime's name. */
#define MAX_FILES_OF_PROCESS 8

struct listed_process {
    uint32_t pid;
    uint64_t cpu_ns;
};

struct census {
    struct census_config config;
    struct event *timer;
    VEC(struct listed_process) unread; /* the busiest last */

    /* The candidates. Those before `judged` have been released. */
    VEC(struct object_file *) objects;
    struct id_list pids; /* one for each object */
    size_t judged;

    size_t found;
    uint32_t last_found;
};

/* Unlike a file in /proc, the clock takes none of the process's locks. */
static uint64_t cpu_time_ns(uint32_t pid)
{
    clockid_t clock;
    struct timespec time;

    if (clock_getcpuclockid((pid_t)pid, &clock) || clock_gettime(clock, &time))
        return 0;
    return timespec_to_ns(time);
}

static int compare_cpu_times(const void *left, const void *right)
{
    const struct listed_process *a = left;
    const struct listed_process *b = right;

    return (a->cpu_ns > b->cpu_ns) - (a->cpu_ns < b->cpu_ns);
}

static void add_candidates(struct census *census, uint32_t pid)
{
    const struct inspector *inspector = census->config.inspector;
    struct object_files *files = census->config.files;
    AUTO_PROC_MAPS struct proc_maps maps = {0};
    bool was_read = false;
    size_t opened = 0;

    if (!file_errand_read_maps(object_files_helpers(files), pid, &maps, &was_read) || !was_read)
        return;
    VEC_FOR_EACH(region, &maps.regions) {
        if (inspector_prospect(inspector, region, region == maps.regions.items) != PROSPECT_LIKELY)
            continue;
        if (opened++ == MAX_FILES_OF_PROCESS)
            break;

        struct object_file *object =
            object_files_open(files, region, &(struct file_origin){.pid = pid});

        if (object->is_elf) {
            VEC_PUSH(&census->objects, object);
            VEC_PUSH(&census->pids, pid);
        } else {
            object_file_release(object);
        }
    }
}

static void read_processes(struct census *census, size_t count, uint64_t patience_ns)
{
    uint64_t deadline_ns = clock_ns(CLOCK_MONOTONIC) + patience_ns;

    census->objects.len = census->pids.len = census->judged = 0;
    while (count-- && census->unread.len && clock_ns(CLOCK_MONOTONIC) < deadline_ns)
        add_candidates(census, census->unread.items[--census->unread.len].pid);
}

/* It stops at a file that the worker has yet to see. */
static void judge_candidates(struct census *census, uint64_t patience_ns)
{
    for (uint64_t spent_ns = 0; census->judged < census->objects.len && spent_ns < patience_ns;) {
        uint64_t start_ns = clock_ns(CLOCK_MONOTONIC);
        struct object_file *object = census->objects.items[census->judged];
        uint32_t pid = census->pids.items[census->judged];
        const struct inspected_file *file = inspector_look_ahead(census->config.inspector, object);
        bool has_loaded = false;

        if (file && file->is_pending)
            return;
        if (file && inspected_file_is_supported(file) && pid != census->last_found &&
            census->found < MAX_FOUND) {
            census->found++;
            census->last_found = pid;
            has_loaded = census->config.on_found(census->config.context, pid);
        }
        object_file_release(object);
        census->judged++;
        spent_ns += has_loaded ? 0 : clock_ns(CLOCK_MONOTONIC) - start_ns;
    }
}

static void plan_step(struct census *census)
{
    if (census->judged < census->objects.len || (census->unread.len && census->found < MAX_FOUND))
        loop_arm(census->timer, PAUSE_NS);
    else
        VEC_FREE(&census->unread);
}

static void on_step(evutil_socket_t fd, short what, void *context)
{
    struct census *census = context;

    (void)fd, (void)what;
    if (census->judged == census->objects.len)
        read_processes(census, SIZE_MAX, STEP_NS);
    judge_candidates(census, STEP_NS);
    plan_step(census);
}

struct census *census_start(struct event_base *loop, const struct census_config *config,
                            const struct id_list *pids, uint64_t patience_ns)
{
    if (!pids->len || inspector_ignores_all(config->inspector))
        return NULL;

    struct census *census = xcalloc(1, sizeof(*census));

    *census = (struct census){*config, .timer = evtimer_new(loop, on_step, census)};
    for (size_t i = 0; i < pids->len; i++)
        VEC_PUSH(&census->unread, {pids->items[i], cpu_time_ns(pids->items[i])});
    qsort(census->unread.items, pids->len, sizeof(*census->unread.items), compare_cpu_times);
    read_processes(census, FIRST_PROCESSES, patience_ns);
    inspector_look_now(config->inspector, census->objects.items, census->objects.len, patience_ns);
    judge_candidates(census, patience_ns);
    plan_step(census);
    return census;
}

void census_free(struct census *census)
{
    if (!census)
        return;
    while (census->judged < census->objects.len)
        object_file_release(census->objects.items[census->judged++]);
    event_free(census->timer);
    VEC_FREE(&census->unread);
    VEC_FREE(&census->objects);
    VEC_FREE(&census->pids);
    free(census);
}
