#include "session/heap/go/heaps.h"

#include <errno.h>
#include <event2/event.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/loop.h"
#include "capture/sources/heap/go_watch.h"
#include "session/heap/go/readings.h"
#include "session/heap/go/reports.h"

/* A process whose place BPF knows can be copied whatever its size. Go needs a moment after its exec
 * to look like Go, and a busy host has execs all the time. */
#define LOOK_DELAY_NS (200 * NS_PER_MS)
#define CONTINUOUS_LOOK_DELAY_NS (10 * NS_PER_SECOND)

/* How long a killed process waits for the word that the OOM killer chose it, and the reverse. */
#define KILL_PATIENCE_NS (10 * NS_PER_SECOND)

#define ENDED_MAX_BYTES (128 * MIB)

/* A process can make each of its pages come slowly, though too fast to be left behind. */
#define READ_PATIENCE_NS (100 * NS_PER_MS)

static void add_task(struct go_heaps *heaps, uint64_t image, struct builder *builder)
{
    VEC_PUSH(&heaps->tasks, (struct task){image, builder});
    if (!heaps->awaits_worker)
        loop_arm(heaps->turn, 0);
}

static void free_heap(struct go_heaps *heaps, struct go_heap *heap)
{
    go_readings_forget(heaps, heap);
    heaps->ended_bytes -= heap->records.len + go_profile_bytes(&heap->profile);
    if (heap->has_place)
        go_watch_set_place(heaps->config.watch, heap->head.image, NULL);
    if (heap->mapping)
        mapping_release(heap->mapping);
    go_file_release(heap->file);
    go_profile_free(&heap->profile);
    VEC_FREE(&heap->records);
    VEC_FREE(&heap->cgroup_names);
    free(heap->executable);
    free(heap);
}

static void find_mapping(struct go_heaps *heaps, struct go_heap *heap)
{
    const struct sample *head = &heap->head;
    struct process *process =
        process_table_resolve(heaps->config.processes, head->pid, head->image, head->time_ns);
    const struct mapped_range *range =
        process_table_locate(heaps->config.processes, process, heap->handler, head->time_ns, false);

    if (!heap->executable && process->executable)
        heap->executable = xstrdup(process->executable);
    if (!range)
        return;
    range->mapping->users++;
    if (heap->mapping)
        mapping_release(heap->mapping);
    heap->mapping = range->mapping;
}

static struct go_heap *add_heap(struct go_heaps *heaps, const struct go_process *process)
{
    if (heaps->by_image.len >= GO_MAX_PROCESSES) {
        if (!heaps->has_warned_of_count)
            notice(heaps->config.notices, NOTICE_WARNING,
                   "there are more than %d Go processes; the heaps of the rest are missing",
                   GO_MAX_PROCESSES);
        heaps->has_warned_of_count = true;
        return NULL;
    }

    struct go_heap *heap = xcalloc(1, sizeof(*heap));

    heap->head = (struct sample){.pid = process->pid, .image = process->record.image};
    heap->handler = process->record.address;
    heap->needs_baseline = heaps->config.capture->heap.is_continuous && !heaps->has_begun;
    u64_map_put(&heaps->by_image, heap->head.image, heap);
    return heap;
}

static void on_process(void *context, const struct go_process *process, bool has_ended)
{
    struct go_heaps *heaps = context;
    struct go_heap *heap = u64_map_get(&heaps->by_image, process->record.image);
    bool is_new = !heap;

    if (is_new)
        heap = add_heap(heaps, process);
    if (!heap || heap->has_ended)
        return;
    heap->listing = heaps->listing;
    heap->head.time_ns = process->time_ns;
    heap->head.cgroup = process->cgroup;
    memcpy(heap->head.comm, process->comm, COMM_BYTES);
    heap->cgroup_names.len = 0;
    VEC_APPEND(&heap->cgroup_names, process->cgroup_names, process->cgroup_bytes);
    if (!heap->file)
        find_mapping(heaps, heap);
    heap->has_ended = has_ended;
    if (has_ended) {
        heap->was_killed = process->was_killed;
        heap->lacks_idle_buckets = process->lacks_idle_buckets;
        heap->is_kept = go_watch_copies_every_end(heaps->config.capture);
    } else if (is_new) {
        add_task(heaps, heap->head.image, NULL);
    }
}

static void on_record(void *context, const struct go_record *record, struct span bytes)
{
    struct go_heaps *heaps = context;
    struct go_heap *heap = u64_map_get(&heaps->by_image, record->image);

    if (!heap || !heap->has_ended || heap->has_all_records)
        return;
    heap->has_all_records = record->type >= GO_RECORD_END || heaps->ended_bytes > ENDED_MAX_BYTES;
    VEC_APPEND(&heap->records, bytes.data, bytes.len);
    heaps->ended_bytes += bytes.len;
    if (heap->has_all_records && heap->is_kept)
        add_task(heaps, heap->head.image, NULL);
}

static void drain_copies(struct go_heaps *heaps)
{
    heaps->copies_lost += go_watch_drain(heaps->config.watch);
}

static struct go_place place_of(const struct go_heap *heap)
{
    uint64_t bias = go_code_bias(&(struct go_code){.mapping = heap->mapping, .file = heap->file});
    struct go_place place = heap->file->layout.place;

    place.list_address += bias;
    place.rate_address += bias;
    return place;
}

static bool is_running(const struct go_heaps *heaps, const struct go_heap *heap)
{
    return process_table_is_running(heaps->config.processes, heap->head.pid, heap->head.image);
}

static struct error *read_memory(struct go_heaps *heaps, const struct go_heap *heap)
{
    struct target_memory memory = {.pid = heap->head.pid,
                                   .helpers = process_table_helpers(heaps->config.processes)};
    struct go_place place = place_of(heap);

    if (!target_open(&memory))
        return error_errno(errno, "cannot open its memory");

    /* A file names any address that it likes. After an exec, that would be read in a program that
     * may have other privileges. */
    go_watch_sync(heaps->config.watch);
    memory.deadline_ns = clock_ns(CLOCK_MONOTONIC) + READ_PATIENCE_NS;

    struct error *error = is_running(heaps, heap)
                              ? go_profile_read(&memory, &place, &heaps->profile)
                              : error_errno(ESRCH, "cannot open its memory");

    target_close(&memory);
    return error;
}

static void parse_copy(struct go_heaps *heaps, struct go_heap *heap)
{
    struct go_place place = place_of(heap);
    AUTO_ERROR struct error *error =
        go_profile_parse(bytes_span(&heap->records), &place, heap->was_killed, &heap->profile);

    if (error) {
        go_report_failure(heaps, heap, error->message);
        go_profile_free(&heap->profile);
    } else {
        go_report_profile(heaps, heap, &heap->profile);
    }
    heaps->ended_bytes += go_profile_bytes(&heap->profile) - heap->records.len;
    VEC_FREE(&heap->records);
    heap->is_parsed = heap->has_all_records = true;
}

/* Fills the first task's profile, or leaves it empty. */
static void take_profile(struct go_heaps *heaps, struct go_heap *heap, bool is_reading)
{
    if (!heap->has_ended) {
        AUTO_ERROR struct error *error = read_memory(heaps, heap);

        if (!error) {
            go_report_profile(heaps, heap, &heaps->profile);
            return;
        }
        /* Its memory goes only once the copy is complete. */
        go_profile_free(&heaps->profile);
        drain_copies(heaps);
        if (!heap->has_ended && error->errnum != ESRCH && error->errnum != ENOENT &&
            is_running(heaps, heap)) {
            if (heap->last_levels.sites.len)
                go_readings_repeat_levels(heaps, heap, error->message);
            else
                go_report_failure(heaps, heap, error->message);
        }
    }
    if (!heap->is_kept)
        return;
    if (!heap->is_parsed && (is_reading || heap->has_all_records))
        parse_copy(heaps, heap);
    if (!is_reading)
        return;
    heaps->ended_bytes -= go_profile_bytes(&heap->profile);
    heaps->profile = heap->profile;
    heap->profile = (struct go_profile){0};
    heap->is_kept = false;
}

/* Returns whether it waits for the worker, after which it is called again. */
static bool run_task(struct go_heaps *heaps, struct go_heap *heap, struct builder *builder)
{
    if (heaps->stage == STAGE_INSPECT) {
        if (!heap->mapping || !heap->mapping->file) {
            bool is_jit = heap->mapping && !code_region_has_file(&heap->mapping->region);

            if (builder && !is_jit && (heap->is_kept || is_running(heaps, heap)))
                go_report_failure(heaps, heap, "its file could not be opened");
            return false;
        }
        heaps->asked = object_file_retain(heap->mapping->file);
        if (!heap->file)
            heap->file = go_files_hold(heaps->files, heaps->asked);
        heaps->stage = STAGE_READ;
        if (go_files_inspect(heaps->files, heap->file, heaps->asked))
            return true;
    }
    if (heaps->stage == STAGE_READ && heap->file->state == GO_FILE_READY) {
        struct go_place place = place_of(heap);

        if (!heap->has_place && !heap->has_ended)
            go_watch_set_place(heaps->config.watch, heap->head.image, &place);
        heap->has_place = true;
        take_profile(heaps, heap, builder);
        if (!builder) {
            if (heap->needs_baseline)
                go_readings_remember(heaps, heap);
            return false;
        }
        heaps->stage = STAGE_WRITE;
        if (go_readings_learn_frames(heaps, heap))
            return true;
    }
    if (heap->file->failure)
        go_report_failure(heaps, heap, heap->file->failure);
    else if (heaps->stage == STAGE_WRITE && heaps->profile.rate > 0)
        go_readings_write(heaps, heap, builder);
    return false;
}

static bool has_nothing_to_show(const struct go_heap *heap)
{
    return (heap->is_parsed && !heap->profile.sites.len) ||
           (heap->file &&
            (heap->file->state == GO_FILE_OTHER || heap->file->state == GO_FILE_REFUSED));
}

static void on_turn(evutil_socket_t fd, short what, void *context)
{
    struct go_heaps *heaps = context;
    struct task task = heaps->tasks.items[heaps->first_task];
    struct go_heap *heap = u64_map_get(&heaps->by_image, task.image);

    (void)fd, (void)what;
    heaps->awaits_worker = heap && run_task(heaps, heap, task.builder);
    if (heaps->awaits_worker) {
        event_del(heaps->turn);
        return;
    }
    if (heap && (has_nothing_to_show(heap) || (task.builder && heaps->stage != STAGE_WRITE)))
        heap->is_kept = false;
    if (heap && heap->file)
        go_files_trim(heaps->files, heap->file);
    go_profile_free(&heaps->profile);
    object_file_release(TAKE(heaps->asked));
    heaps->stage = STAGE_INSPECT;
    if (++heaps->first_task == heaps->tasks.len) {
        heaps->first_task = heaps->tasks.len = 0;
        event_del(heaps->turn);
    } else {
        loop_arm(heaps->turn, 0);
    }
    if (task.image)
        return;
    VEC_FOR_EACH(comment, &heaps->comments)
        builder_add_comment(task.builder, *comment);
    builder_got_sample(task.builder);
}

static void on_job_done(void *context)
{
    on_turn(-1, 0, context);
}

/* Returns whether the list was whole. */
static bool list_processes(struct go_heaps *heaps)
{
    heaps->listing++;

    AUTO_ERROR struct error *error = go_watch_list(heaps->config.watch);

    if (error)
        notice(heaps->config.notices, NOTICE_WARNING, "%s", error->message);
    return !error;
}

static void on_look_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    list_processes(context);
}

struct go_heaps *go_heaps_new(struct event_base *loop, const struct go_heaps_config *config)
{
    if (!config->watch)
        return NULL;

    struct go_heaps *heaps = xcalloc(1, sizeof(*heaps));

    *heaps = (struct go_heaps){
        .config = *config,
        .files = go_files_new(loop, on_job_done, heaps),
        .turn = evtimer_new(loop, on_turn, heaps),
        .look_timer = evtimer_new(loop, on_look_timer, heaps),
    };
    go_watch_listen(config->watch, &(struct go_listener){on_process, on_record, heaps});
    return heaps;
}

void go_heaps_free(struct go_heaps *heaps)
{
    if (!heaps)
        return;
    U64_MAP_FOR_EACH(slot, &heaps->by_image)
        free_heap(heaps, slot->value);
    u64_map_free(&heaps->by_image);
    go_files_free(heaps->files);
    object_file_release(heaps->asked);
    go_profile_free(&heaps->profile);
    event_free(heaps->turn);
    event_free(heaps->look_timer);
    VEC_FOR_EACH(comment, &heaps->comments)
        free(*comment);
    VEC_FREE(&heaps->comments);
    VEC_FREE(&heaps->tasks);
    VEC_FREE(&heaps->oom_kills);
    free(heaps);
}

void go_heaps_begin(struct go_heaps *heaps)
{
    if (!heaps || heaps->has_begun)
        return;
    list_processes(heaps);
    heaps->has_begun = true;
}

void go_heaps_note_event(struct go_heaps *heaps, const struct process_event *event)
{
    if (!heaps)
        return;
    if (event->type == PROCESS_OOM_KILL && heaps->oom_kills.len < GO_MAX_PROCESSES)
        VEC_PUSH(&heaps->oom_kills, (struct oom_kill){event->pid, event->time_ns});
    if (event->type == PROCESS_EXEC && heaps->has_begun &&
        !evtimer_pending(heaps->look_timer, NULL))
        loop_arm(heaps->look_timer, heaps->config.capture->heap.is_continuous
                                        ? CONTINUOUS_LOOK_DELAY_NS
                                        : LOOK_DELAY_NS);
}

static void keep_oom_victims(struct go_heaps *heaps)
{
    uint64_t now_ns = process_table_now_ns(heaps->config.processes);
    size_t waiting = 0;

    VEC_FOR_EACH(kill, &heaps->oom_kills) {
        bool is_found = false;

        U64_MAP_FOR_EACH(slot, &heaps->by_image) {
            struct go_heap *heap = slot->value;

            if (heap->head.pid == kill->pid && heap->was_killed && !heap->is_parsed)
                is_found = heap->is_kept = true;
        }
        if (!is_found && now_ns < kill->time_ns + KILL_PATIENCE_NS)
            heaps->oom_kills.items[waiting++] = *kill;
    }
    heaps->oom_kills.len = waiting;
}

void go_heaps_read(struct go_heaps *heaps, struct builder *builder)
{
    if (!heaps)
        return;

    bool is_whole_list = list_processes(heaps);

    drain_copies(heaps);
    keep_oom_victims(heaps);
    if (heaps->copies_lost)
        notice(heaps->config.notices, NOTICE_WARNING,
               "%" PRIu64 " Go processes ended too close together to be copied, so their last "
               "heaps are missing from the profile",
               heaps->copies_lost);
    heaps->missing += heaps->copies_lost;
    heaps->copies_lost = 0;
    if (!heaps->by_image.len && !heaps->comments.len)
        return;
    U64_MAP_FOR_EACH(slot, &heaps->by_image) {
        const struct go_heap *heap = slot->value;

        /* One that is not listed has ended, is another program, or has left the target. */
        if (heap->has_ended ? heap->is_kept : heap->listing == heaps->listing || !is_whole_list)
            add_task(heaps, slot->key, builder);
    }
    builder_expect_sample(builder);
    add_task(heaps, 0, builder);
}

static bool keep_heap(void *value, void *context)
{
    struct go_heaps *heaps = context;
    struct go_heap *heap = value;
    bool may_be_victim =
        heap->was_killed && !heap->is_parsed &&
        process_table_now_ns(heaps->config.processes) < heap->head.time_ns + KILL_PATIENCE_NS;

    if (heap->is_kept || may_be_victim || !heap->is_gone ||
        (heaps->awaits_worker && heaps->tasks.items[heaps->first_task].image == heap->head.image))
        return true;
    free_heap(heaps, heap);
    return false;
}

void go_heaps_sweep(struct go_heaps *heaps)
{
    if (!heaps)
        return;
    /* In this order, the copy of a process that is gone has arrived. */
    U64_MAP_FOR_EACH(slot, &heaps->by_image) {
        struct go_heap *heap = slot->value;

        heap->is_gone = heap->is_gone || !is_running(heaps, heap);
    }
    drain_copies(heaps);
    keep_oom_victims(heaps);
    u64_map_retain(&heaps->by_image, keep_heap, heaps);
}

uint64_t go_heaps_count_missing(const struct go_heaps *heaps)
{
    return heaps ? heaps->missing : 0;
}
