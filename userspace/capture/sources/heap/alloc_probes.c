/* Decides which files of which processes are probed.
 *
 * A process of `--pid` is probed in all its files. In a command the preloaded sampler serves, so
 * only a program's own allocator is probed; but the loader refuses that sampler to a set-user-ID
 * process and to all that it starts, so those are probed in all their files too. */
#include "capture/sources/heap/alloc_probes.h"

#include <bpf/libbpf.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/loop.h"
#include "capture/sources/heap/alloc_points.h"
#include "sampler.skel.h"

#define TICK_NS (50 * NS_PER_MS)
#define MAX_QUEUED_MAPPINGS 65536

/* A hit takes a microsecond or more, so this rate costs at least a tenth of a CPU. */
#define SLOWING_HITS_PER_SECOND 100000
#define RATE_WINDOW_NS (400 * NS_PER_MS)

struct new_mapping {
    uint32_t pid;
    bool is_in_whole;          /* all of its process's files are probed */
    struct code_region region; /* owns its name */
    struct alloc_file *file;   /* or NULL */
};

struct alloc_probes {
    const struct source_setup *setup;
    bool is_for_command;
    struct alloc_files files;
    struct alloc_points points;
    struct shared_array counts;
    struct event *timer; /* NULL until the first probes are set */

    VEC(struct new_mapping) mappings;
    size_t opened_count;       /* of those */
    struct u64_map in_exec;    /* by PID, until the new program is mapped */
    struct id_list privileged; /* in a command: set-user-ID processes and their descendants */
    bool has_new_privileged;
    bool has_lost_events;
    bool has_go; /* whose own heap needs no probe */

    uint64_t counted_ns;
    uint64_t counted_hits;
    bool has_warned_of_rate;
    bool has_warned_of_returns;
    bool has_warned_of_delay;
};

static bool is_wanted(const struct capture_config *config)
{
    const struct capture_target *target = &config->target;

    return !config->heap.is_continuous &&
           (target->pids.len || target->tids.len || target->follows_command);
}

static struct error *configure(struct sampler *sampler, const struct capture_config *config)
{
    struct sampler_bpf *bpf = sampler->bpf;

    TRY(probe_points_check(&(struct probe_config){.text = "--heap"}));
    bpf_program__set_autoload(bpf->progs.on_alloc_probe, true);
    bpf_map__set_max_entries(bpf->maps.alloc_points, ALLOC_MAX_POINTS);
    bpf_map__set_max_entries(bpf->maps.alloc_threads, ALLOC_MAX_THREADS(sampler->possible_cpus));
    bpf_map__set_max_entries(bpf->maps.alloc_counts, sampler->possible_cpus);
    (void)config;
    return NULL;
}

static void warn_of(const struct alloc_probes *probes, struct error *error)
{
    if (error)
        notice(probes->setup->notices, NOTICE_WARNING, "%s", error->message);
    error_free(error);
}

static void queue_mapping(struct alloc_probes *probes, uint32_t pid, bool is_in_whole,
                          const struct code_region *region)
{
    struct new_mapping mapping = {pid, is_in_whole, *region, NULL};

    if (!region->inode.number || probes->mappings.len == MAX_QUEUED_MAPPINGS)
        return;
    mapping.region.name = xstrdup(region->name);
    VEC_PUSH(&probes->mappings, mapping);
}

static void queue_process(struct alloc_probes *probes, uint32_t pid)
{
    AUTO_PROC_MAPS struct proc_maps maps = {0};
    bool was_read = false;

    if (!pid || !file_errand_read_maps(probes->files.helpers, pid, &maps, &was_read) || !was_read)
        return;
    VEC_FOR_EACH(region, &maps.regions)
        queue_mapping(probes, pid, true, region);
}

static void open_mappings(struct alloc_probes *probes)
{
    while (probes->opened_count < probes->mappings.len) {
        struct new_mapping *mapping = &probes->mappings.items[probes->opened_count++];

        if (mapping->region.name)
            mapping->file = alloc_files_add_region(&probes->files, mapping->pid, &mapping->region);
    }
}

static void drop_mappings(struct alloc_probes *probes)
{
    VEC_FOR_EACH(mapping, &probes->mappings)
        free((char *)mapping->region.name);
    probes->mappings.len = probes->opened_count = 0;
}

static bool hides_allocator(const struct alloc_file *file)
{
    uint32_t flags = ALLOC_FILE_IS_STATIC | ALLOC_FILE_IS_STRIPPED;

    return (file->flags & (flags | ALLOC_FILE_ALLOCATES)) == flags;
}

/* Says once why a file's allocations are not seen. */
static struct error *check_file(const struct alloc_probes *probes, struct alloc_file *file)
{
    if (file->is_checked)
        return NULL;
    file->is_checked = true;
    if (file->flags & ALLOC_FILE_IS_FOREIGN)
        return error_new("--heap: %s is not 64-bit " ARCH_NAME " code, so it cannot be probed",
                         file->path);
    if (file->flags & ALLOC_FILE_INLINES_FREE)
        notice(probes->setup->notices, NOTICE_WARNING,
               "--heap: %s has jemalloc inlined into its code, where no probe sees a free, so its "
               "blocks are not recorded: use a build without link-time optimization",
               file->path);
    if (hides_allocator(file))
        return error_new("--heap: %s is linked statically and stripped, so its allocator cannot be "
                         "found: use a build that has its symbol table",
                         file->path);
    return NULL;
}

static struct alloc_file *file_of(const struct new_mapping *mapping)
{
    return mapping->file && mapping->file->same ? mapping->file->same : mapping->file;
}

/* Marks the files to probe. Returns the first reason why one cannot be. */
static struct error *want_files(struct alloc_probes *probes, bool in_whole)
{
    struct error *first = NULL;

    VEC_FOR_EACH(mapping, &probes->mappings) {
        struct alloc_file *file = file_of(mapping);

        if (!file || mapping->is_in_whole != in_whole)
            continue;

        struct error *error = check_file(probes, file);

        if (!first)
            first = TAKE(error);
        error_free(error);
        probes->has_go |= file->flags & ALLOC_FILE_IS_GO;
        file->is_wanted |= in_whole || file->flags & (ALLOC_FILE_ALLOCATES | ALLOC_FILE_IS_STATIC);
    }
    return first;
}

/* The C library must not be probed in a process that has our sampler: both would count. */
static struct error *insert(struct alloc_probes *probes, bool in_whole)
{
    return alloc_points_insert(&probes->points, &probes->files,
                               in_whole && probes->is_for_command ? &probes->privileged : NULL,
                               probes->timer);
}

static void begin_next_batch(struct alloc_probes *probes)
{
    open_mappings(probes);
    if (probes->files.unread_count || !probes->mappings.len)
        return;
    for (int in_whole = 0; in_whole <= 1; in_whole++) {
        if (probes->points.pending)
            return;
        warn_of(probes, want_files(probes, in_whole));
        warn_of(probes, insert(probes, in_whole));
    }
    drop_mappings(probes);
}

static void probe_new_mappings(struct alloc_probes *probes)
{
    size_t batch_count = probes->points.batches.len;

    warn_of(probes, alloc_points_finish(&probes->points));
    begin_next_batch(probes);
    if (probes->points.batches.len == batch_count || probes->has_warned_of_delay)
        return;
    probes->has_warned_of_delay = true;
    notice(probes->setup->notices, NOTICE_WARNING,
           "--heap: the target has loaded %s, which is probed only from now on: what it allocated "
           "in its first moments is missing",
           alloc_points_newest_path(&probes->points));
}

static struct alloc_counts sum_counts(const struct alloc_probes *probes)
{
    const volatile struct alloc_counts *counts = probes->counts.items;
    struct alloc_counts sum = {0};

    for (size_t cpu = 0; cpu < probes->counts.bytes / sizeof(*counts); cpu++) {
        sum.hits += counts[cpu].hits;
        sum.unseen_returns += counts[cpu].unseen_returns;
    }
    return sum;
}

static void watch_rate(struct alloc_probes *probes)
{
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

    if (probes->has_warned_of_rate || now_ns - probes->counted_ns < RATE_WINDOW_NS)
        return;

    uint64_t hits = sum_counts(probes).hits;
    uint64_t per_second =
        (hits - probes->counted_hits) * NS_PER_SECOND / (now_ns - probes->counted_ns);

    probes->counted_ns = now_ns;
    probes->counted_hits = hits;
    if (per_second < SLOWING_HITS_PER_SECOND)
        return;
    probes->has_warned_of_rate = true;
    notice(
        probes->setup->notices, NOTICE_WARNING,
        "--heap slows the target much: its allocator's probes are hit %" PRIu64
        " times a second, and each hit takes a microsecond or more. `cbpfprof --heap -- COMMAND` "
        "costs far less%s",
        per_second, probes->is_for_command ? " where the allocator is a shared library" : "");
}

static void queue_all_again(struct alloc_probes *probes)
{
    AUTO_VEC struct id_list pids = {0};

    bpf_capture_list_targets(probes->setup->capture, &pids);
    VEC_FOR_EACH(pid, &pids)
        queue_process(probes, *pid);
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    struct alloc_probes *probes = context;

    (void)fd, (void)what;
    bpf_capture_sync(probes->setup->capture);
    if (probes->has_new_privileged)
        warn_of(probes, alloc_points_follow(&probes->points));
    if (probes->has_lost_events && !probes->is_for_command)
        queue_all_again(probes);
    probes->has_new_privileged = probes->has_lost_events = false;
    probe_new_mappings(probes);
    watch_rate(probes);
}

static void queue_targets(struct alloc_probes *probes)
{
    const struct capture_config *config = probes->setup->config;

    VEC_FOR_EACH(pid, &config->target.pids)
        queue_process(probes, *pid);
    VEC_FOR_EACH(tid, &config->target.tids)
        queue_process(probes, proc_pid_of_thread(*tid));
    if (probes->is_for_command && config->heap.probed_program) {
        VEC_PUSH(&probes->mappings,
                 (struct new_mapping){
                     .file = alloc_files_add_command(&probes->files, config->heap.probed_program)});
    }
}

/* Nothing is sampled yet, so this may wait. */
static struct error *probe_targets(struct alloc_probes *probes)
{
    AUTO_LOOP struct event_base *loop = NULL;
    bool in_whole = !probes->is_for_command;

    TRY(loop_new(&loop));
    probes->files = (struct alloc_files){.notices = probes->setup->notices, .loop = loop};
    queue_targets(probes);
    open_mappings(probes);
    alloc_files_await(&probes->files);
    probes->files.loop = probes->setup->loop;
    probes->files.helpers = probes->setup->helpers;

    AUTO_ERROR struct error *unprobed = want_files(probes, in_whole);

    drop_mappings(probes);

    struct error *failure = insert(probes, in_whole);

    if (failure && !probes->has_go)
        return failure;
    warn_of(probes, failure);

    bool has_any = probes->points.batches.len || probes->has_go;

    if (!has_any && unprobed)
        return TAKE(unprobed);
    if (!has_any && in_whole)
        unprobed = error_new("--heap: the target has no malloc or mmap that can be probed, so "
                             "nothing is recorded until it loads one");
    warn_of(probes, TAKE(unprobed));
    return NULL;
}

static struct error *open_feed(const struct source_setup *setup, struct heap_source *heap,
                               void **state)
{
    struct alloc_probes *probes = *state = xcalloc(1, sizeof(*probes));
    struct sampler *sampler;

    probes->setup = setup;
    probes->is_for_command = !setup->config->target.pids.len && !setup->config->target.tids.len;
    TRY(heap_source_sampler(heap, &sampler));
    TRY(shared_array_map(&probes->counts, sampler->bpf->maps.alloc_counts));
    probes->points = (struct alloc_points){
        .setup = setup,
        .program_fd = bpf_program__fd(sampler->bpf->progs.on_alloc_probe),
        .table_fd = bpf_map__fd(sampler->bpf->maps.alloc_points),
    };
    TRY(probe_targets(probes));
    probes->counted_ns = clock_ns(CLOCK_MONOTONIC);
    probes->timer = event_new(setup->loop, -1, EV_PERSIST, on_tick, probes);
    loop_arm(probes->timer, TICK_NS);
    return NULL;
}

static void follow(void *state, uint32_t pid)
{
    struct alloc_probes *probes = state;

    (void)pid;
    warn_of(probes, alloc_points_follow(&probes->points));
}

static void set_privileged(struct alloc_probes *probes, uint32_t pid, bool is_privileged)
{
    struct id_list *list = &probes->privileged;

    for (size_t i = list->len; i--;) {
        if (list->items[i] == pid)
            list->items[i] = list->items[--list->len];
    }
    if (is_privileged)
        VEC_PUSH(list, pid);
}

/* The kernel ends the perf events of a process whose exec gives it privileges. It reports that as
 * an exit, between the exec and the first mapping, which is the program's. */
static void note_target_event(struct alloc_probes *probes, const struct process_event *event)
{
    uint32_t pid = event->pid;
    bool is_in_exec = u64_map_remove(&probes->in_exec, pid);
    bool is_in_whole = !probes->is_for_command || id_list_has(&probes->privileged, pid);

    if (event->type == PROCESS_FORK) {
        set_privileged(probes, pid, id_list_has(&probes->privileged, event->parent_pid));
    } else if (event->type == PROCESS_EXEC) {
        u64_map_put(&probes->in_exec, pid, probes);
    } else if (event->type == PROCESS_MAP && (is_in_whole || is_in_exec)) {
        queue_mapping(probes, pid, is_in_whole, &event->region);
    } else if (event->type == PROCESS_LEADER_EXIT && probes->is_for_command) {
        set_privileged(probes, pid, is_in_exec);
        probes->has_new_privileged |= is_in_exec;
    }
}

static void note_event(void *state, const struct process_event *event)
{
    struct alloc_probes *probes = state;

    alloc_points_note_event(&probes->points, event);
    probes->has_lost_events |= event->type == PROCESS_EVENTS_LOST;
    if (event->pid && bpf_capture_is_target(probes->setup->capture, event->pid))
        note_target_event(probes, event);
}

static void before_drain(void *state, bool ends_profile)
{
    struct alloc_probes *probes = state;
    uint64_t unseen = ends_profile ? sum_counts(probes).unseen_returns : 0;

    if (!unseen || probes->has_warned_of_returns)
        return;
    probes->has_warned_of_returns = true;
    notice(probes->setup->notices, NOTICE_WARNING,
           "--heap: %" PRIu64 " sampled calls of an allocator were not seen to return, so their "
           "blocks are missing",
           unseen);
}

static void close_feed(void *state)
{
    struct alloc_probes *probes = state;

    loop_release_event(&probes->timer);
    alloc_points_remove(&probes->points);
    drop_mappings(probes);
    VEC_FREE(&probes->mappings);
    alloc_files_free(&probes->files);
    shared_array_unmap(&probes->counts);
    u64_map_free(&probes->in_exec);
    VEC_FREE(&probes->privileged);
    free(probes);
}

const struct heap_feed_ops alloc_probes_feed = {
    .is_wanted = is_wanted,
    .configure = configure,
    .open = open_feed,
    .follow = follow,
    .note_event = note_event,
    .before_drain = before_drain,
    .close = close_feed,
};
