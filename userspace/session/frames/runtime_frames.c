#include "session/frames/runtime_frames.h"

#include <event2/event.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/loop.h"
#include "runtime/census.h"
#include "runtime/command_hint.h"
#include "session/frames/runtime_instance.h"
#include "session/frames/source_maps.h"

#define MAX_INSTANCES 4096
#define RETRY_MIN_NS NS_PER_MS
#define RETRY_MAX_NS (5 * NS_PER_SECOND)
#define RETRY_SHARE 8 /* of the time so far, that the next wait takes */
#define NEVER UINT64_MAX

/* Two runtimes whose code is sampled, but which give no frames, take ever longer turns. */
#define TURN_MIN_NS (5 * NS_PER_MS)
#define TURN_MAX_DOUBLINGS 11

/* A runtime that is starting gives no frames for a while, and that is no cause for inspections. */
#define START_MAX_NS NS_PER_SECOND

/* How long a process's copies of stacks, and so the profile, wait for its runtime's file. Any
 * number of other processes' files can be ahead of it in the worker's queue. */
#define FILE_PATIENCE_NS (5 * NS_PER_SECOND)
#define PATIENCE_REVIEW_NS (NS_PER_SECOND / 2)

static void report(struct runtime_frames *frames, struct inspected_file *file, const char *version,
                   const char *cause)
{
    if (file->has_been_reported)
        return;
    file->has_been_reported = true;

    AUTO_FREE char *title = runtime_title(file->found->runtime, version);

    notice_masked(frames->config.notices, NOTICE_WARNING,
                  "%s in %.300s gets only native frames: %s", title, file->path, cause);
}

static void withdraw(struct runtime_frames *frames, const struct runtime_instance *instance)
{
    if (u64_map_get(&frames->walked_by_pid, instance->pid) != instance)
        return;
    u64_map_remove(&frames->walked_by_pid, instance->pid);
    capture_forget_runtime(frames->config.capture, instance->pid);
}

static struct error *publish(struct runtime_frames *frames, struct runtime_instance *instance)
{
    const struct attached_runtime *runtime = instance->runtime;
    struct runtime_process process = {
        .image = instance->image, .runtime = runtime->file->found->runtime, .pid = instance->pid};
    AUTO_FREE char *title =
        runtime_title(runtime->file->found->runtime, runtime->attachment.version);

    memcpy(process.layout, runtime->attachment.layout, sizeof(process.layout));
    TRY(capture_set_runtime(frames->config.capture, &process));
    u64_map_put(&frames->walked_by_pid, instance->pid, instance);
    instance->state = INSTANCE_IS_WALKED;
    frames->published |= 1U << process.runtime;
    notice(frames->config.notices, NOTICE_DEBUG, "process %u runs %s", instance->pid, title);
    return NULL;
}

static void schedule_retry(struct runtime_frames *frames, uint64_t time_ns)
{
    if (time_ns >= frames->next_retry_ns)
        return;

    uint64_t current_ns = now_ns(frames);
    struct timeval delay = timeval_from_ns(time_ns - MIN(time_ns, current_ns));

    frames->next_retry_ns = time_ns;
    evtimer_add(frames->retry_timer, &delay);
}

static void attach(struct runtime_frames *frames, struct runtime_instance *instance)
{
    AUTO_ERROR struct error *refusal = NULL;
    enum attach_outcome outcome = attached_try(instance->runtime, &refusal);

    instance->state = outcome == ATTACH_EARLY ? INSTANCE_IS_EARLY : INSTANCE_IS_NATIVE;
    if (outcome == ATTACH_DONE)
        refusal = publish(frames, instance);
    /* A process that was prepared may never be sampled. If it is, it is tried again. */
    if (refusal && instance->image)
        report(frames, instance->runtime->file, instance->runtime->attachment.version,
               refusal->message);
    if (outcome == ATTACH_EARLY) {
        uint64_t current_ns = now_ns(frames);
        uint64_t wait_ns = (current_ns - instance->found_ns) / RETRY_SHARE;

        instance->retry_ns = current_ns + MIN(MAX(wait_ns, RETRY_MIN_NS), RETRY_MAX_NS);
        schedule_retry(frames, instance->retry_ns);
    }
}

static bool is_running(const struct runtime_frames *frames, const struct runtime_instance *instance)
{
    return process_table_is_running(frames->config.processes, instance->pid, instance->image);
}

static void on_retry_timer(evutil_socket_t fd, short what, void *context)
{
    struct runtime_frames *frames = context;
    uint64_t current_ns = now_ns(frames);

    (void)fd, (void)what;
    frames->next_retry_ns = NEVER;
    U64_MAP_FOR_EACH(slot, &frames->instances) {
        struct runtime_instance *instance = slot->value;

        if (instance->state != INSTANCE_IS_EARLY)
            continue;
        if (instance->retry_ns > current_ns)
            schedule_retry(frames, instance->retry_ns);
        else if (is_running(frames, instance))
            attach(frames, instance);
    }
}

static bool is_imminent(const struct runtime_instance *instance)
{
    return instance->state == INSTANCE_AWAITS_FILE && instance->is_imminent &&
           clock_ns(CLOCK_MONOTONIC) < instance->patience_end_ns;
}

static void on_patience_timer(evutil_socket_t fd, short what, void *context)
{
    struct runtime_frames *frames = context;

    (void)fd, (void)what;
    U64_MAP_FOR_EACH(slot, &frames->instances) {
        if (is_imminent(slot->value))
            loop_arm(frames->patience_timer, PATIENCE_REVIEW_NS);
    }
    frames->config.on_inspected(frames->config.context);
}

static void expect_file(struct runtime_frames *frames, struct runtime_instance *instance)
{
    if (!instance->patience_end_ns)
        instance->patience_end_ns = clock_ns(CLOCK_MONOTONIC) + FILE_PATIENCE_NS;
    if (!evtimer_pending(frames->patience_timer, NULL))
        loop_arm(frames->patience_timer, PATIENCE_REVIEW_NS);
}

static void follow_match(struct runtime_frames *frames, struct runtime_instance *instance,
                         struct runtime_match match)
{
    const struct attached_runtime *old = instance->runtime;

    if (!match.file || !inspected_file_is_supported(match.file)) {
        bool awaits = match.file && inspected_file_is_undecided(match.file);

        if (match.file && match.file->found && !old)
            report(frames, match.file, match.file->found->file.version, match.file->found->refusal);
        if (!old)
            instance->state = awaits ? INSTANCE_AWAITS_FILE : INSTANCE_IS_NATIVE;
        instance->is_imminent = awaits && match.file->is_pending && match.file->has_usual_name;
        if (instance->is_imminent)
            expect_file(frames, instance);
        return;
    }
    /* The runtime that a process had first stays, unless it is loaded anew. */
    if (old && old->file->found->runtime != match.file->found->runtime &&
        instance->state == INSTANCE_IS_WALKED)
        return;
    if (!old || old->file != match.file || old->target.load_bias != match.load_bias) {
        withdraw(frames, instance);
        source_maps_forget(frames->source_maps, instance->serial);
        attached_free(instance->runtime);
        instance->runtime =
            attached_new(instance->pid, match, process_table_helpers(frames->config.processes));
        instance->serial = ++frames->last_serial;
        memset(instance->begins, 0, sizeof(instance->begins));
    } else if (instance->state != INSTANCE_IS_EARLY) {
        return;
    }
    instance->found_ns = now_ns(frames);
    attach(frames, instance);
}

/* A runtime that was seen to run is not given up for one that is only mapped. */
static struct runtime_match search(struct runtime_frames *frames,
                                   const struct runtime_instance *instance,
                                   const struct process *process)
{
    struct runtime_match match = {0};

    if (instance && instance->switch_count)
        match = inspector_search_for(frames->inspector, &process->space,
                                     instance->runtime->file->found->runtime);
    return match.file ? match : inspector_search(frames->inspector, &process->space);
}

static bool may_switch(const struct runtime_frames *frames, const struct runtime_instance *instance)
{
    uint64_t turn_ns = TURN_MIN_NS << MIN(instance->switch_count, TURN_MAX_DOUBLINGS);

    return instance->runtime && !instance->has_run && instance->sightings.time_ns &&
           now_ns(frames) - instance->switched_ns >= turn_ns && is_running(frames, instance);
}

static void follow_sightings(struct runtime_frames *frames, struct runtime_instance *instance)
{
    if (!may_switch(frames, instance))
        return;

    const struct address_space *space =
        &process_table_newest(frames->config.processes, instance->pid)->space;

    if (now_ns(frames) - instance->found_ns > START_MAX_NS)
        sightings_inspect(&instance->sightings, frames->inspector, space);

    struct runtime_match match = sightings_match(&instance->sightings, frames->inspector, space);

    if (!match.file || match.file->found->runtime == instance->runtime->file->found->runtime)
        return;
    withdraw(frames, instance);
    instance->state = INSTANCE_IS_NATIVE;
    instance->switch_count++;
    instance->switched_ns = now_ns(frames);
    follow_match(frames, instance, match);
}

static void search_again(struct runtime_frames *frames, bool has_new_runtime)
{
    U64_MAP_FOR_EACH(slot, &frames->instances) {
        struct runtime_instance *instance = slot->value;
        bool may_give_way = has_new_runtime && instance->state == INSTANCE_IS_EARLY;

        if ((instance->state == INSTANCE_AWAITS_FILE || may_give_way) &&
            is_running(frames, instance)) {
            const struct process *process =
                process_table_newest(frames->config.processes, instance->pid);

            follow_match(frames, instance, search(frames, instance, process));
        }
        if (has_new_runtime)
            follow_sightings(frames, instance);
    }
}

static void on_inspected(void *context, struct inspected_file *file)
{
    struct runtime_frames *frames = context;

    if (inspected_file_is_supported(file))
        capture_expect_runtime(frames->config.capture, file->found->runtime);
    else if (file->found)
        report(frames, file, file->found->file.version, file->found->refusal);
    search_again(frames, inspected_file_is_supported(file));
    frames->config.on_inspected(frames->config.context);
}

struct runtime_frames *runtime_frames_new(struct event_base *loop,
                                          const struct runtime_frames_config *config)
{
    struct runtime_frames *frames = xcalloc(1, sizeof(*frames));

    frames->config = *config;
    frames->inspector = inspector_new(loop, config->ignored, on_inspected, frames);
    frames->second_looks = second_looks_new(loop, runtime_frames_look, frames);
    frames->source_maps = source_maps_new(loop, config->notices);
    frames->patience_timer = evtimer_new(loop, on_patience_timer, frames);
    frames->retry_timer = evtimer_new(loop, on_retry_timer, frames);
    frames->next_retry_ns = NEVER;
    return frames;
}

static void free_instance(struct runtime_instance *instance)
{
    attached_free(instance->runtime);
    VEC_FREE(&instance->name_keys);
    free(instance);
}

void runtime_frames_free(struct runtime_frames *frames)
{
    if (!frames)
        return;
    U64_MAP_FOR_EACH(slot, &frames->instances)
        free_instance(slot->value);
    u64_map_free(&frames->instances);
    u64_map_free(&frames->walked_by_pid);
    u64_map_free(&frames->failures);
    name_cache_free(&frames->names);
    census_free(frames->census);
    inspector_free(frames->inspector);
    second_looks_free(frames->second_looks);
    source_maps_free(frames->source_maps);
    event_free(frames->patience_timer);
    event_free(frames->retry_timer);
    free(frames->scratch);
    free(frames);
}

void runtime_frames_expect(struct runtime_frames *frames, char *const *argv)
{
    uint32_t likely = command_hint_runtimes(argv) & ~frames->config.ignored;

    for (uint32_t runtime = 0; runtime < RUNTIME_COUNT; runtime++) {
        if (likely >> runtime & 1)
            capture_expect_runtime(frames->config.capture, runtime);
    }
}

/* Returns NULL where there are too many. */
static struct runtime_instance *add_instance(struct runtime_frames *frames,
                                             const struct process *process)
{
    if (frames->instances.len == MAX_INSTANCES) {
        if (!frames->has_warned_of_count)
            notice(
                frames->config.notices, NOTICE_WARNING,
                "more than %d processes have a language runtime; the rest get only native frames",
                MAX_INSTANCES);
        frames->has_warned_of_count = true;
        return NULL;
    }

    struct runtime_instance *instance = xcalloc(1, sizeof(*instance));

    instance->pid = process->pid;
    instance->image = process->image;
    u64_map_put(&frames->instances, instance_key(instance->pid, instance->image), instance);
    return instance;
}

static void discard(struct runtime_frames *frames, struct runtime_instance *instance)
{
    withdraw(frames, instance);
    VEC_FOR_EACH(key, &instance->name_keys)
        name_cache_remove(&frames->names, *key);
    source_maps_forget(frames->source_maps, instance->serial);
    free_instance(instance);
}

static struct runtime_instance *take_prepared(struct runtime_frames *frames, uint32_t pid)
{
    return u64_map_remove(&frames->instances, instance_key(pid, 0));
}

/* Only a sample tells a process's image. Returns NULL unless this process was prepared. */
static struct runtime_instance *adopt_prepared(struct runtime_frames *frames,
                                               const struct process *process)
{
    struct runtime_instance *instance = take_prepared(frames, process->pid);

    if (!instance)
        return NULL;
    instance->image = process->image;
    if (instance->state == INSTANCE_IS_WALKED &&
        target_is_alive(attached_memory(instance->runtime))) {
        AUTO_ERROR struct error *error = publish(frames, instance);

        if (!error) {
            instance->ended_ns = 0;
            u64_map_put(&frames->instances, instance_key(process->pid, process->image), instance);
            return instance;
        }
    }
    discard(frames, instance);
    return NULL;
}

void runtime_frames_note_process(struct runtime_frames *frames, const struct process *process)
{
    struct runtime_instance *instance =
        u64_map_get(&frames->instances, instance_key(process->pid, process->image));
    struct runtime_match match = search(frames, instance, process);

    if (!match.file ||
        !process_table_is_running(frames->config.processes, process->pid, process->image))
        return;
    if (!instance)
        instance = adopt_prepared(frames, process) ?: add_instance(frames, process);
    if (instance)
        follow_match(frames, instance, match);
}

void runtime_frames_note_stack(struct runtime_frames *frames, const struct process *process,
                               const struct sample *head, struct chain callers)
{
    struct runtime_instance *instance =
        frames ? u64_map_get(&frames->instances, instance_key(head->pid, head->image)) : NULL;

    if (!instance || instance->has_run || head->time_ns < instance->switched_ns)
        return;
    sightings_take(
        &instance->sightings, frames->inspector, &process->space,
        &(struct sighted_stack){head->time_ns, head->user_leaf, callers.frames, callers.len});
    follow_sightings(frames, instance);
}

static bool prepare_process(void *context, uint32_t pid)
{
    struct runtime_frames *frames = context;
    uint32_t published = frames->published;

    process_table_prepare(frames->config.processes, pid);
    runtime_frames_note_process(frames, process_table_newest(frames->config.processes, pid));
    return published != frames->published;
}

void runtime_frames_prepare(struct runtime_frames *frames, const struct id_list *pids,
                            uint64_t patience_ns)
{
    struct census_config config = {frames->inspector, process_table_files(frames->config.processes),
                                   prepare_process, frames};

    census_free(frames->census);
    frames->census = census_start(event_get_base(frames->retry_timer), &config, pids, patience_ns);
}

void runtime_frames_note_event(struct runtime_frames *frames, const struct process_event *event)
{
    bool starts_image = event->type == PROCESS_EXEC || event->type == PROCESS_FORK;
    struct runtime_instance *outdated = starts_image ? take_prepared(frames, event->pid) : NULL;

    if (outdated)
        discard(frames, outdated);
    if (event->type != PROCESS_MAP || !inspector_prospect(frames->inspector, &event->region, false))
        return;

    const struct process *process = process_table_newest(frames->config.processes, event->pid);

    if (process && process->image)
        runtime_frames_note_process(frames, process);
}

bool runtime_frames_is_imminent(const struct runtime_frames *frames, const struct process *process)
{
    const struct runtime_instance *instance =
        frames ? u64_map_get(&frames->instances, instance_key(process->pid, process->image)) : NULL;

    return instance && is_imminent(instance) && is_running(frames, instance);
}

static bool keep_instance(void *value, void *context)
{
    struct runtime_instance *instance = value;
    struct runtime_frames *frames = context;

    if (!instance->ended_ns && !is_running(frames, instance)) {
        instance->ended_ns = now_ns(frames);
        withdraw(frames, instance);
    }
    if (!instance->ended_ns || instance->ended_ns >= frames->swept_ns)
        return true;
    discard(frames, instance);
    return false;
}

void runtime_frames_sweep(struct runtime_frames *frames, uint64_t time_ns)
{
    frames->swept_ns = time_ns;
    u64_map_free(&frames->failures);
    memset(frames->plain_keys, 0, sizeof(frames->plain_keys));
    u64_map_retain(&frames->instances, keep_instance, frames);
    search_again(frames, false);
    if (!frames->instances.len)
        name_cache_free(&frames->names);
}
