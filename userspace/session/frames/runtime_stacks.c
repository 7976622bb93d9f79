/* What a sample asks of runtime_frames.h: a walker for its copy, and its frames' places and names.
 */

#include <string.h>

#include "session/frames/runtime_instance.h"
#include "session/frames/source_maps.h"
#include "unwind/replay.h"

#define MAX_LISTED_NAMES 2048 /* of an instance; its further names just age */

static struct runtime_instance *walked_instance(const struct runtime_frames *frames, uint32_t pid,
                                                uint64_t image)
{
    struct runtime_instance *instance = u64_map_get(&frames->instances, instance_key(pid, image));

    return instance && instance->state == INSTANCE_IS_WALKED ? instance : NULL;
}

struct runtime_instance *runtime_frames_instance(const struct runtime_frames *frames,
                                                 const struct sample *head)
{
    struct runtime_instance *instance = walked_instance(frames, head->pid, head->image);

    return instance && head->time_ns >= instance->switched_ns ? instance : NULL;
}

static bool read_target(void *memory, uint64_t address, void *out, size_t len)
{
    return target_read(memory, address, out, len);
}

bool runtime_frames_replay(struct runtime_frames *frames, const struct process *process,
                           uint64_t time_ns, struct replay_runtime *out)
{
    if (!frames)
        return false;

    uint64_t key = instance_key(process->pid, process->image);
    uint64_t *plain_key = &frames->plain_keys[key % PLAIN_PROCESS_SLOTS];

    /* A thread that has slept since before we began was never announced. */
    if (*plain_key != key && !u64_map_get(&frames->instances, key)) {
        *plain_key = key;
        runtime_frames_note_process(frames, process);
    }

    struct runtime_instance *instance = walked_instance(frames, process->pid, process->image);

    if (!instance || time_ns < instance->switched_ns || !instance->runtime->ops->walker)
        return false;
    *out = (struct replay_runtime){instance->runtime->ops->walker,
                                   instance->runtime->attachment.layout, read_target,
                                   attached_memory(instance->runtime)};
    return true;
}

void runtime_frames_begin_early(struct runtime_frames *frames, const struct sample *head,
                                const struct stack_copy *copy, const struct replay_runtime *runtime,
                                struct replay_progress *progress)
{
    struct runtime_instance *instance = walked_instance(frames, head->pid, head->image);

    if (!instance->runtime->ops->may_begin_early)
        return;

    struct early_begin *newer = &instance->begins[0];
    struct early_begin *older = &instance->begins[1];

    /* Samples come in batches, so this runs once for each batch. */
    if (newer->time_ns <= head->time_ns) {
        struct replay_progress now = {0};

        replay_walk_heap(copy, 0, runtime, &now);
        *older = *newer;
        memcpy(newer->state, now.state, sizeof(now.state));
        newer->time_ns = now_ns(frames);
    }
    if (older->time_ns && older->time_ns <= head->time_ns)
        memcpy(progress->state, older->state, sizeof(older->state));
}

enum frame_runtime runtime_frames_kind(const struct runtime_instance *instance)
{
    return instance->runtime->ops->frame_runtime;
}

bool runtime_frames_place(struct runtime_instance *instance, struct runtime_stack *stack)
{
    struct attached_runtime *runtime = instance->runtime;

    if (runtime->ops->place)
        runtime->ops->place(runtime->attachment.state, &runtime->target, stack);
    return runtime->ops->place;
}

static uint64_t frame_key(const struct runtime_instance *instance,
                          const struct runtime_frame *frame)
{
    uint64_t key = hash_combine(hash_combine(0, instance->serial), frame->object);

    return hash_combine(hash_combine(key, frame->detail),
                        (uint64_t)frame->check << 8 | frame->kind);
}

static const struct frame_name *read_name(struct runtime_frames *frames,
                                          struct runtime_instance *instance,
                                          const struct runtime_frame *frame)
{
    if (!frames->scratch)
        frames->scratch = xcalloc(1, sizeof(*frames->scratch));
    if (!attached_name_frame(instance->runtime, frame, frames->scratch))
        return NULL;
    instance->has_run = true;
    source_maps_note(frames->source_maps, instance->serial, &instance->runtime->memory,
                     frames->scratch);

    uint64_t key = frame_key(instance, frame);

    if (instance->name_keys.len < MAX_LISTED_NAMES)
        VEC_PUSH(&instance->name_keys, key);
    return name_cache_put(&frames->names, key, frames->scratch);
}

/* Returns false where a later look may still find the name. */
bool runtime_frames_look(void *context, uint32_t pid, uint64_t image,
                         const struct runtime_frame *frame)
{
    struct runtime_frames *frames = context;
    struct runtime_instance *instance = walked_instance(frames, pid, image);

    return !instance || name_cache_get(&frames->names, frame_key(instance, frame)) ||
           read_name(frames, instance, frame) || !instance->runtime->ops->objects_come_back;
}

void runtime_frames_note_frame(struct runtime_frames *frames, uint32_t pid, uint64_t image,
                               const struct runtime_frame *frame)
{
    if (!runtime_frames_look(frames, pid, image, frame))
        second_looks_add(frames->second_looks, pid, image, frame);
}

const struct frame_name *runtime_frames_name(struct runtime_frames *frames,
                                             struct runtime_instance *instance,
                                             const struct runtime_frame *frame)
{
    uint64_t key = frame_key(instance, frame);
    const struct frame_name *name = name_cache_get(&frames->names, key);

    if (name || u64_map_get(&frames->failures, key))
        return name;
    name = read_name(frames, instance, frame);
    if (!name)
        u64_map_put(&frames->failures, key, instance);
    return name;
}

struct source_maps *runtime_frames_source_maps(const struct runtime_frames *frames)
{
    return frames->source_maps;
}
