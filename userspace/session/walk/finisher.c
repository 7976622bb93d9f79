#include "session/walk/finisher.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "session/frames/runtime_frames.h"
#include "session/walk/frame_check.h"
#include "unwind/replay.h"

#define WAITING_MAX_BYTES (16 * MIB)
#define UNTRIMMED_MAX_BYTES (6 * MIB)
#define BURSTS_WAITING_MAX_BYTES (96 * MIB)

/* In place of a chunk, for a walk that has ended and waits for its process's runtime. */
#define AWAITS_RUNTIME UINT64_MAX

/* A sample of a held stack that is still being walked. */
struct claim {
    struct builder *builder;
    struct sample head;
};

struct walk {
    struct finisher *finisher;
    struct builder *builder; /* NULL with `held` */
    struct held_stack *held;
    VEC(struct claim) claims;
    struct sample head;
    uint64_t unmap_count;
    struct chain kernel;           /* owned once the walk has waited */
    const struct stack_copy *copy; /* likewise */
    struct walk_state state;
    struct replay_progress progress;
    bool has_runtime;
    uint64_t thread_pointer; /* where the thread stands still; otherwise 0 */
    size_t kernel_walked;
    struct process *process;
    uint64_t awaited_chunk;
    uint32_t native_end;         /* with AWAITS_RUNTIME */
    struct replay_frames frames; /* last: a waiting walk has only those in use */
};

struct finisher {
    struct resolver *resolver;
    struct table_cache *tables;
    struct hot_code *hot;
    struct frame_check *check;
    bool walks_frame_pointers;
    VEC(struct walk *) waiting;
    size_t waiting_bytes;
    size_t waiting_max_bytes;
    size_t untrimmed_bytes; /* the most that have waited since the heap was trimmed */
};

struct finisher *finisher_new(struct resolver *resolver, struct table_cache *tables,
                              struct hot_code *hot, bool expects_bursts, bool walks_frame_pointers)
{
    struct finisher *finisher = xcalloc(1, sizeof(*finisher));

    *finisher = (struct finisher){.resolver = resolver, .tables = tables, .hot = hot};
    finisher->waiting_max_bytes = expects_bursts ? BURSTS_WAITING_MAX_BYTES : WAITING_MAX_BYTES;
    finisher->check = frame_check_new(resolver, tables, finisher->waiting_max_bytes);
    finisher->walks_frame_pointers = walks_frame_pointers;
    return finisher;
}

static size_t used_bytes(const struct walk *walk)
{
    return offsetof(struct walk, frames.callers) + walk->frames.len * sizeof(uint64_t);
}

static size_t waiting_bytes(const struct walk *walk)
{
    return used_bytes(walk) + stack_copy_bytes(walk->copy) +
           walk->progress.frames.len * sizeof(struct runtime_frame);
}

static void free_waiting(struct walk *walk)
{
    walk->finisher->waiting_bytes -= waiting_bytes(walk);
    held_stack_release(walk->held);
    VEC_FREE(&walk->claims);
    VEC_FREE(&walk->progress.frames);
    free((void *)walk->kernel.frames);
    free((void *)walk->copy);
    free(walk);
}

void finisher_free(struct finisher *finisher)
{
    if (!finisher)
        return;
    VEC_FOR_EACH(walk, &finisher->waiting)
        free_waiting(*walk);
    VEC_FREE(&finisher->waiting);
    frame_check_free(finisher->check);
    free(finisher);
}

static const struct unwind_rule *find_rule(void *context, uint64_t address, uint32_t *reason)
{
    struct walk *walk = context;
    const struct mapped_range *range =
        process_table_locate(walk->finisher->resolver->processes, walk->process, address,
                             walk->head.time_ns, !walk->frames.len);

    if (!range) {
        *reason = TRUNCATED_NOT_CODE;
        return NULL;
    }
    return table_cache_find_rule(walk->finisher->tables, range->mapping, address, reason,
                                 &walk->awaited_chunk);
}

/* For a runtime that has become known since the copy was taken. */
static void start_over(struct walk *walk, const struct replay_runtime *runtime)
{
    walk->has_runtime = true;
    walk->state = walk->copy->state;
    walk->frames.len = MIN(walk->kernel_walked, walk->frames.len);
    if (walk->thread_pointer)
        replay_walk_heap(walk->copy, walk->thread_pointer, runtime, &walk->progress);
    else
        runtime_frames_begin_early(walk->finisher->resolver->runtimes, &walk->head, walk->copy,
                                   runtime, &walk->progress);
}

/* Tables can come before a runtime's file has been inspected. A walk that ended then would lack the
 * runtime's frames, and would hand its tables to the kernel, whose walks would lack them too.
 * Half of the room is left to the walks that cannot end without a table. */
static uint32_t advance_natively(struct walk *walk)
{
    const struct finisher *finisher = walk->finisher;

    if (walk->awaited_chunk != AWAITS_RUNTIME) {
        walk->native_end = replay_walk(walk->copy, &walk->state, &walk->frames, find_rule, walk);
        if (walk->native_end == STACK_NEEDS_TABLE ||
            finisher->waiting_bytes > finisher->waiting_max_bytes / 2)
            return walk->native_end;
    }
    if (!runtime_frames_is_imminent(finisher->resolver->runtimes, walk->process))
        return walk->native_end;
    walk->awaited_chunk = AWAITS_RUNTIME;
    return STACK_NEEDS_TABLE;
}

static uint32_t advance(struct walk *walk)
{
    struct runtime_frames *known = walk->finisher->resolver->runtimes;
    size_t named = walk->progress.frames.len;
    struct replay_runtime runtime;

    walk->process = process_table_resolve(walk->finisher->resolver->processes, walk->head.pid,
                                          walk->head.image, walk->head.time_ns);
    if (!runtime_frames_replay(known, walk->process, walk->head.time_ns, &runtime))
        return advance_natively(walk);
    walk->progress.unmap_count = walk->unmap_count;
    if (!walk->has_runtime)
        start_over(walk, &runtime);

    uint32_t end = replay_walk_runtime(walk->copy, &walk->state, &walk->frames, find_rule, walk,
                                       &runtime, &walk->progress);

    /* The sample may wait, but the objects behind its frames do not. */
    for (; named < walk->progress.frames.len; named++) {
        runtime_frames_note_frame(known, walk->head.pid, walk->head.image,
                                  &walk->progress.frames.items[named]);
    }
    return end;
}

static void add_finished(struct finisher *finisher, struct builder *builder,
                         const struct captured_sample *sample, size_t kernel_walked)
{
    bool had_no_tables =
        kernel_walked == SIZE_MAX &&
        (finisher->walks_frame_pointers || sample->head->stack_end == TRUNCATED_KERNEL_WALK);

    if (had_no_tables && sample->head->user_leaf && !sample->is_lost)
        frame_check_add(finisher->check, builder, sample);
    else
        resolver_add(finisher->resolver, builder, sample, kernel_walked);
}

static void add_held(struct finisher *finisher, struct builder *builder, struct sample head,
                     const struct held_stack *held)
{
    struct captured_sample sample = {
        .head = &head, .kernel = held->kernel, .user = held->user, .runtime = held->runtime};

    head.stack_end = held->head.stack_end;
    add_finished(finisher, builder, &sample, held->kernel_walked);
}

static void complete_held(struct walk *walk, const struct captured_sample *sample)
{
    struct held_stack *held = walk->held;

    held_stack_set_user(held, sample->user, sample->runtime);
    held->head.stack_end = walk->head.stack_end;
    held->kernel_walked = walk->kernel_walked;
    held->walk = NULL;
    VEC_FOR_EACH(claim, &walk->claims) {
        add_held(walk->finisher, claim->builder, claim->head, held);
        builder_got_sample(claim->builder);
    }
}

static void complete(struct walk *walk, uint32_t end)
{
    struct captured_sample sample = {
        .head = &walk->head,
        .kernel = walk->kernel,
        .user = {walk->frames.callers, walk->frames.len},
        .runtime = {walk->progress.frames.items, walk->progress.frames.len},
        .unmap_count = walk->unmap_count,
        .times_ns = &walk->head.time_ns,
        .time_count = 1,
    };

    walk->head.stack_end =
        (uint16_t)walker_stack_end(end, walk->progress.is_broken, walk->progress.is_too_deep);
    if (walk->held)
        complete_held(walk, &sample);
    else
        resolver_add(walk->finisher->resolver, walk->builder, &sample, walk->kernel_walked);
    hot_code_note_walk(walk->finisher->hot,
                       &(struct finished_walk){walk->process, &sample, walk->kernel_walked,
                                               walk->has_runtime, walk->copy->gap.bytes,
                                               walk->frames.huge_frame});
}

static void wait_for_table(struct finisher *finisher, const struct walk *borrowed)
{
    struct walk *walk = xmemdup(borrowed, used_bytes(borrowed));

    walk->kernel.frames = xmemdup(walk->kernel.frames, walk->kernel.len * sizeof(uint64_t));
    walk->copy = xmemdup(walk->copy, stack_copy_bytes(walk->copy));
    finisher->waiting_bytes += waiting_bytes(walk);
    walk->thread_pointer = 0; /* by the time that it goes on, the thread may have run */
    VEC_PUSH(&finisher->waiting, walk);
    if (walk->awaited_chunk != AWAITS_RUNTIME)
        hot_code_note_wait(finisher->hot, walk->process, walk->awaited_chunk, walk->unmap_count,
                           walk->has_runtime);
    if (walk->held)
        held_stack_retain(walk->held)->walk = walk;
    else
        builder_expect_sample(walk->builder);
}

static void claim_held(struct finisher *finisher, struct builder *builder,
                       const struct captured_sample *sample)
{
    struct walk *walk = sample->held->walk;

    if (!walk) {
        add_held(finisher, builder, *sample->head, sample->held);
        return;
    }
    VEC_PUSH(&walk->claims, (struct claim){builder, *sample->head});
    builder_expect_sample(builder);
}

static void take_over_walker(struct walk *walk, struct runtime_chain frames)
{
    const struct walker_progress *walker = &walk->copy->walker;

    if (!walker->has_begun)
        return;
    walk->has_runtime = true;
    walk->progress.is_broken = walker->is_broken;
    walk->progress.is_too_deep = walker->is_too_deep;
    memcpy(walk->progress.state, walker->state, sizeof(walker->state));
    for (size_t i = 0; i < frames.len; i++)
        VEC_PUSH(&walk->progress.frames, frames.frames[i]);
}

void finisher_add(struct finisher *finisher, struct builder *builder,
                  const struct captured_sample *sample)
{
    if (!sample->copy) {
        if (sample->held)
            claim_held(finisher, builder, sample);
        else
            add_finished(finisher, builder, sample, SIZE_MAX);
        return;
    }

    struct walk walk = {
        .finisher = finisher,
        .builder = sample->held ? NULL : builder,
        .held = sample->held,
        .head = *sample->head,
        .unmap_count = sample->unmap_count,
        .kernel = sample->kernel,
        .copy = sample->copy,
        .state = sample->copy->state,
        .thread_pointer = sample->thread_pointer,
        .kernel_walked = sample->user.len,
        .frames.len = MIN(sample->user.len, ARRAY_LEN(walk.frames.callers)),
    };

    if (walk.frames.len)
        memcpy(walk.frames.callers, sample->user.frames, walk.frames.len * sizeof(uint64_t));
    take_over_walker(&walk, sample->runtime);
    finisher->resolver->stats.stack_copies++;
    finisher->resolver->stats.stack_copy_bytes +=
        sample->copy->end - sample->copy->start - sample->copy->gap.bytes;

    uint32_t end = advance(&walk);

    if (end == STACK_NEEDS_TABLE &&
        finisher->waiting_bytes + waiting_bytes(&walk) <= finisher->waiting_max_bytes) {
        wait_for_table(finisher, &walk);
        return;
    }
    if (end == STACK_NEEDS_TABLE)
        end = walk.awaited_chunk == AWAITS_RUNTIME ? walk.native_end : TRUNCATED_NO_TABLE;
    complete(&walk, end);
    VEC_FREE(&walk.progress.frames);
}

/* The walk may move. */
static uint32_t resume(struct walk **waiting)
{
    struct walk whole;

    memcpy(&whole, *waiting, used_bytes(*waiting));

    uint32_t end = advance(&whole);

    whole.finisher->waiting_bytes += waiting_bytes(&whole) - waiting_bytes(*waiting);
    free(*waiting);
    *waiting = xmemdup(&whole, used_bytes(&whole));
    if (whole.held)
        whole.held->walk = *waiting;
    return end;
}

static void resume_all(struct finisher *finisher, uint64_t chunk)
{
    size_t kept = 0;

    finisher->untrimmed_bytes = MAX(finisher->untrimmed_bytes, finisher->waiting_bytes);
    VEC_FOR_EACH(slot, &finisher->waiting) {
        uint32_t end = (*slot)->awaited_chunk == chunk ? resume(slot) : STACK_NEEDS_TABLE;
        struct walk *walk = *slot;

        if (end == STACK_NEEDS_TABLE) {
            finisher->waiting.items[kept++] = walk;
            continue;
        }
        complete(walk, end);
        if (walk->builder)
            builder_got_sample(walk->builder);
        free_waiting(walk);
    }
    finisher->waiting.len = kept;
    /* A burst's copies lie between blocks that live on, so free() alone gives none of them back. */
    if (finisher->untrimmed_bytes > finisher->waiting_bytes + UNTRIMMED_MAX_BYTES) {
        finisher->untrimmed_bytes = 0;
        malloc_trim(0);
    }
}

void finisher_note_table(struct finisher *finisher, uint64_t chunk)
{
    frame_check_note_table(finisher->check, chunk);
    resume_all(finisher, chunk);
}

void finisher_note_inspection(struct finisher *finisher)
{
    resume_all(finisher, AWAITS_RUNTIME);
}

uint64_t finisher_oldest_ns(const struct finisher *finisher)
{
    uint64_t oldest_ns = frame_check_oldest_ns(finisher->check);

    VEC_FOR_EACH(walk, &finisher->waiting)
        oldest_ns = MIN(oldest_ns, (*walk)->head.time_ns);
    return oldest_ns;
}
