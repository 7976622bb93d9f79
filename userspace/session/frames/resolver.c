#include "session/frames/resolver.h"

#include <sys/param.h>

#include "abi/heap.h"
#include "session/frames/source_maps.h"

#define STACK_MAX_FRAMES (2 + KERNEL_MAX_FRAMES + 2 * USER_MAX_FRAMES + 3 * RUNTIME_MAX_FRAMES + 2)
#define FRAME_NAME_NO_STACK "[no stack]"

struct stack {
    struct builder *builder;
    uint32_t locations[STACK_MAX_FRAMES];
    size_t len;
    size_t gap_end;      /* the length after the last [truncated], or 0 */
    uint32_t gap_reason; /* of the first */
};

static void push(struct stack *stack, uint32_t location)
{
    if (stack->len < STACK_MAX_FRAMES)
        stack->locations[stack->len++] = location;
}

/* Says that the frame pushed next is not known to have called the one pushed last. */
static void push_gap(struct stack *stack, uint32_t reason)
{
    if (!stack->gap_end)
        stack->gap_reason = reason;
    if (!stack->len || stack->gap_end != stack->len)
        push(stack, builder_marker_frame(stack->builder, FRAME_NAME_TRUNCATED));
    stack->gap_end = stack->len;
}

static uint64_t frame_at(uint64_t leaf, struct chain callers, size_t depth)
{
    return depth ? callers.frames[depth - 1] : leaf;
}

static void push_kernel_frames(struct resolver *resolver, const struct captured_sample *sample,
                               struct stack *stack)
{
    for (size_t depth = 0; depth <= sample->kernel.len; depth++) {
        uint64_t address = frame_at(sample->head->kernel_leaf, sample->kernel, depth);

        if (depth && address == KERNEL_FRAMES_CUT) {
            push_gap(stack, TRUNCATED_TOO_DEEP);
            break;
        }

        const char *name =
            process_table_kernel_code(resolver->processes, address, sample->head->time_ns);

        push(stack, builder_kernel_frame(stack->builder, address, name));
    }
}

/* Whether the kernel took this range for what had been there before. */
static bool is_newer_than_layout(const struct mapped_range *range, uint64_t layout_ns)
{
    return layout_ns && range->born_ns > layout_ns &&
           (range->mapping->file || range->mapping->replaces_code);
}

/* A language runtime's frames, on their way in among the native ones. */
struct merge {
    struct runtime_instance *instance; /* NULL where the process has no runtime */
    size_t next;
    size_t count;
    size_t root_end; /* where a coroutine's native frames end, or SIZE_MAX */
    uint32_t root_reason;
    size_t gap_depth; /* of a native frame that may lack its caller, or SIZE_MAX */
    bool outlives_native_stack;
    struct runtime_frame frames[RUNTIME_MAX_FRAMES];
    bool is_hidden[USER_MAX_FRAMES + 1];
};

struct sampled_space {
    const struct address_space *space;
    uint64_t time_ns;
};

static const char *path_at(const void *context, uint64_t address)
{
    const struct sampled_space *at = context;
    const struct mapped_range *range = address_space_find(at->space, address, at->time_ns);

    return range && range->mapping->region.name ? range->mapping->region.name : "";
}

static void begin_merge(struct resolver *resolver, const struct captured_sample *sample,
                        struct merge *merge)
{
    const struct sample *head = sample->head;

    merge->instance = runtime_frames_instance(resolver->runtimes, head);
    merge->next = merge->count = 0;
    merge->root_end = merge->gap_depth = SIZE_MAX;
    merge->outlives_native_stack = false;
    if (!merge->instance) {
        /* Its runtime has been loaded anew since the sample. */
        resolver->stats.runtime_frames += sample->runtime.len * head->count;
        resolver->stats.runtime_frames_unnamed += sample->runtime.len * head->count;
        return;
    }
    resolver->stats.runtimes_met |= 1u << runtime_frames_kind(merge->instance);

    const struct process *process =
        process_table_resolve(resolver->processes, head->pid, head->image, head->time_ns);
    uint64_t native[ARRAY_LEN(merge->is_hidden)];
    size_t native_count = MIN(sample->user.len + 1, ARRAY_LEN(native));
    bool is_whole = head->stack_end >= TRUNCATION_REASON_COUNT;
    struct runtime_stack stack = {
        .native = native,
        .is_hidden = merge->is_hidden,
        .native_count = native_count,
        .is_whole = is_whole,
        .frames = merge->frames,
        .frame_count = MIN(sample->runtime.len, ARRAY_LEN(merge->frames)),
        .path_at = path_at,
        .context = &(struct sampled_space){&process->space, head->time_ns},
    };

    for (size_t depth = 0; depth < stack.native_count; depth++) {
        native[depth] = frame_at(head->user_leaf, sample->user, depth);
        merge->is_hidden[depth] = false;
    }
    for (size_t i = 0; i < stack.frame_count; i++)
        merge->frames[i] = sample->runtime.frames[i];
    merge->outlives_native_stack = runtime_frames_place(merge->instance, &stack);
    merge->count = MIN(stack.frame_count, ARRAY_LEN(merge->frames));
    if (stack.native_count < native_count || stack.is_whole != is_whole)
        merge->root_end = stack.native_count;
    merge->root_reason = stack.is_whole ? STACK_WHOLE : TRUNCATED_RUNTIME_PLACE;
}

/* Pushes the frames up to those that the native frame at `depth` called or ran. Returns whether
 * that one is still to be shown. */
static bool push_runtime_frames(struct resolver *resolver, const struct sample *head,
                                struct merge *merge, size_t depth, struct stack *stack)
{
    bool is_hidden =
        merge->instance && depth < ARRAY_LEN(merge->is_hidden) && merge->is_hidden[depth];

    for (; merge->next < merge->count && merge->frames[merge->next].native_depth <= depth;
         merge->next++) {
        const struct runtime_frame *frame = &merge->frames[merge->next];

        if (frame->flags & RUNTIME_FRAME_IS_GAP) {
            merge->gap_depth = depth;
            continue;
        }

        const struct frame_name *name =
            runtime_frames_name(resolver->runtimes, merge->instance, frame);
        enum frame_runtime runtime = runtime_frames_kind(merge->instance);
        bool replaces = (frame->flags & RUNTIME_FRAME_REPLACES) && frame->native_depth == depth;

        resolver->stats.runtime_frames += head->count;
        resolver->stats.runtime_frames_unnamed += name ? 0 : head->count;
        resolver->stats.runtime_frames_guessed += name && name->has_guess ? head->count : 0;
        if (name && name->may_hide_callees) {
            push(stack, builder_runtime_frame(stack->builder, runtime, NULL));
            resolver->stats.runtime_frames += head->count;
            resolver->stats.runtime_frames_unnamed += head->count;
        }
        if (name || !replaces || is_hidden)
            push(stack, source_maps_add_frame(runtime_frames_source_maps(resolver->runtimes),
                                              stack->builder, runtime, name));
        if (frame->flags & RUNTIME_FRAME_LACKS_CALLER)
            push_gap(stack, TRUNCATED_RUNTIME_PLACE);
        is_hidden |= name && replaces;
    }
    return !is_hidden;
}

static uint32_t native_frame(struct resolver *resolver, struct builder *builder,
                             const struct process *process, const struct mapping *mapping,
                             uint64_t address, const struct sample *head, bool runs_runtime_frames)
{
    if (mapping->file)
        return builder_user_frame(builder, mapping, address, runs_runtime_frames);
    return jit_frames_add(resolver->jit, builder, process, mapping, address, head);
}

/* Returns how the stack ends. It stops before the first caller that is not code: from there on
 * the walk followed garbage. */
static uint32_t push_native_frames(struct resolver *resolver, const struct captured_sample *sample,
                                   size_t kernel_walked, struct merge *merge, struct stack *stack)
{
    const struct sample *head = sample->head;
    struct process *process =
        process_table_resolve(resolver->processes, head->pid, head->image, head->time_ns);
    size_t hidden = head->source == SOURCE_HEAP
                        ? MIN(head->detail & HEAP_HIDDEN_FRAMES_MASK, sample->user.len)
                        : 0;

    process_table_note_sample(resolver->processes, process);
    for (size_t depth = 0; depth <= sample->user.len; depth++) {
        uint64_t address = frame_at(head->user_leaf, sample->user, depth);
        const struct mapped_range *range =
            process_table_locate(resolver->processes, process, address, head->time_ns, !depth);

        if (!range) {
            if (!depth)
                push(stack, builder_unmapped_frame(stack->builder, address));
            return TRUNCATED_NOT_CODE;
        }

        size_t callees = stack->len;

        if (push_runtime_frames(resolver, head, merge, depth, stack) && depth >= hidden)
            push(stack, native_frame(resolver, stack->builder, process, range->mapping, address,
                                     head, stack->len > callees));
        if (depth < kernel_walked && is_newer_than_layout(range, head->layout_ns))
            return TRUNCATED_REMAPPED;
        if (depth + 1 == merge->root_end)
            return merge->root_reason;
        if (caller_gaps_has(sample->gaps, depth))
            push_gap(stack, TRUNCATED_NO_RULE);
        if (depth == merge->gap_depth)
            push_gap(stack, TRUNCATED_RUNTIME_PLACE);
    }
    return head->stack_end;
}

static uint32_t push_user_frames(struct resolver *resolver, const struct captured_sample *sample,
                                 size_t kernel_walked, struct stack *stack)
{
    struct merge merge;

    begin_merge(resolver, sample, &merge);

    uint32_t end = push_native_frames(resolver, sample, kernel_walked, &merge, stack);

    /* Frames that are linked in the heap are true even where they have no place among the native
     * ones, but they did not call the outermost of those. */
    if (merge.outlives_native_stack && merge.next < merge.count) {
        push_gap(stack, TRUNCATED_RUNTIME_PLACE);
        push_runtime_frames(resolver, sample->head, &merge, SIZE_MAX, stack);
    }
    if (!sample->runtime.len) {
        const struct sample *head = sample->head;

        runtime_frames_note_stack(
            resolver->runtimes,
            process_table_resolve(resolver->processes, head->pid, head->image, head->time_ns), head,
            sample->user);
    }
    return end;
}

static void add_moments(struct resolver *resolver, struct builder *builder,
                        const struct captured_sample *sample, uint32_t index)
{
    if (!resolver->has_timeline || sample->marker)
        return;
    resolver->stats.times_lost += sample->head->count - sample->time_count;
    for (size_t i = 0; i < sample->time_count; i++) {
        struct profile_moment moment = {sample->times_ns[i], index, sample->head->cpu};

        resolver->stats.times_over_limit += !builder_add_moment(builder, moment);
    }
}

/* It comes after the user frames, since looking those up may be what first reads the process. */
static uint32_t add_stack(struct resolver *resolver, struct builder *builder,
                          const struct sample *head, const uint32_t *locations, size_t count)
{
    const char *executable =
        process_table_executable(resolver->processes, head->pid, head->image, head->time_ns);

    return builder_add_sample(builder, head, executable, locations, count);
}

static uint32_t add_lost(struct resolver *resolver, struct builder *builder,
                         const struct sample *head, enum loss_reason reason)
{
    uint32_t lost = builder_marker_frame(builder, FRAME_NAME_LOST);

    resolver->stats.lost[reason] += head->count;
    return add_stack(resolver, builder, head, &lost, 1);
}

static uint32_t add_sample(struct resolver *resolver, struct builder *builder,
                           const struct captured_sample *sample, size_t kernel_walked)
{
    const struct sample *head = sample->head;
    uint32_t end = head->stack_end;
    const char *detail_frame = builder_detail_frame_name(builder, head);
    struct stack stack;

    if (head->time_ns && (!resolver->first_sample_ns || head->time_ns < resolver->first_sample_ns))
        resolver->first_sample_ns = head->time_ns;
    if (builder_is_full(builder)) {
        /* Without labels, or the profile would grow on. */
        struct sample bare = {.source = head->source,
                              .count = head->count,
                              .weight = head->weight,
                              .objects = head->objects};

        return add_lost(resolver, builder, &bare, LOSS_PROFILE_FULL);
    }
    if (sample->marker) {
        uint32_t marker = builder_marker_frame(builder, sample->marker);

        resolver->stats.samples_stored += head->count;
        resolver->stats.whole_stacks += head->count;
        resolver->stats.unsampled += head->count;
        return add_stack(resolver, builder, head, &marker, 1);
    }
    if (sample->is_lost)
        return add_lost(resolver, builder, head, sample->loss);
    stack.builder = builder;
    stack.len = stack.gap_end = 0;
    if (detail_frame)
        push(&stack, builder_marker_frame(builder, detail_frame));
    if (end == STACK_NOT_TAKEN)
        push(&stack, builder_marker_frame(builder, FRAME_NAME_NO_STACK));
    if (head->kernel_leaf)
        push_kernel_frames(resolver, sample, &stack);
    if (head->user_leaf)
        end = push_user_frames(resolver, sample, kernel_walked, &stack);
    if (!stack.len)
        end = TRUNCATED_NOT_CODE; /* a jump to address 0 */
    if (stack.gap_end && end >= TRUNCATION_REASON_COUNT)
        end = stack.gap_reason;
    resolver->stats.samples_stored += head->count;
    if (end < TRUNCATION_REASON_COUNT) {
        resolver->stats.truncated[end] += head->count;
        push_gap(&stack, end);
    } else {
        resolver->stats.whole_stacks += head->count;
    }
    return add_stack(resolver, builder, head, stack.locations, stack.len);
}

void resolver_add(struct resolver *resolver, struct builder *builder,
                  const struct captured_sample *sample, size_t kernel_walked)
{
    uint32_t index = add_sample(resolver, builder, sample, kernel_walked);

    add_moments(resolver, builder, sample, index);
    if (sample->head->source == SOURCE_HEAP)
        builder_note_heap_site(builder, sample->head->key, index, sample->is_lost);
}
