#include "session/collector.h"

#define STACK_MAX_FRAMES (2 + KERNEL_MAX_FRAMES + USER_MAX_FRAMES + 1)
#define FRAME_NAME_NO_STACK "[no stack]"

struct stack {
    struct builder *builder;
    uint32_t locations[STACK_MAX_FRAMES];
    size_t len;
};

static void push(struct stack *stack, uint32_t location)
{
    if (stack->len < STACK_MAX_FRAMES)
        stack->locations[stack->len++] = location;
}

static uint64_t frame_at(uint64_t leaf, struct chain callers, size_t depth)
{
    return depth ? callers.frames[depth - 1] : leaf;
}

static void push_kernel_frames(struct collector *collector, const struct captured_sample *sample,
                               struct stack *stack)
{
    for (size_t depth = 0; depth <= sample->kernel.len; depth++) {
        uint64_t address = frame_at(sample->head->kernel_leaf, sample->kernel, depth);
        const char *name =
            process_table_kernel_code(collector->processes, address, sample->head->time_ns);

        push(stack, builder_kernel_frame(stack->builder, address, name));
    }
}

/* Whether the kernel took this range for what had been there before. */
static bool is_newer_than_layout(const struct mapped_range *range, uint64_t layout_ns)
{
    return layout_ns && range->born_ns > layout_ns &&
           (range->mapping->file || range->mapping->replaces_code);
}

/* Returns how the stack ends. It stops before the first caller that is not code: from there on
 * the walk followed garbage. */
static uint32_t push_user_frames(struct collector *collector, const struct captured_sample *sample,
                                 size_t kernel_walked, struct stack *stack)
{
    const struct sample *head = sample->head;
    struct process *process =
        process_table_resolve(collector->processes, head->pid, head->image, head->time_ns);

    process_table_note_sample(collector->processes, process);
    for (size_t depth = 0; depth <= sample->user.len; depth++) {
        uint64_t address = frame_at(head->user_leaf, sample->user, depth);
        const struct mapped_range *range =
            process_table_locate(collector->processes, process, address, head->time_ns, !depth);

        if (!range) {
            if (!depth)
                push(stack, builder_unmapped_frame(stack->builder, address));
            return TRUNCATED_NOT_CODE;
        }
        if (range->mapping->file)
            push(stack, builder_user_frame(stack->builder, range->mapping, address));
        else
            push(stack, jit_frames_add(collector->jit, stack->builder, process, range->mapping,
                                       address, head->time_ns));
        if (depth < kernel_walked && is_newer_than_layout(range, head->layout_ns))
            return TRUNCATED_REMAPPED;
    }
    return head->stack_end;
}

static void add_moments(struct collector *collector, struct builder *builder,
                        const struct captured_sample *sample, uint32_t index)
{
    if (!collector->has_timeline)
        return;
    collector->stats.times_lost += sample->head->count - sample->time_count;
    for (size_t i = 0; i < sample->time_count; i++) {
        struct profile_moment moment = {sample->times_ns[i], index, sample->head->cpu};

        collector->stats.times_over_limit += !builder_add_moment(builder, moment);
    }
}

static uint32_t add_lost(struct collector *collector, struct builder *builder,
                         const struct sample *head, enum loss_reason reason)
{
    uint32_t lost = builder_marker_frame(builder, FRAME_NAME_LOST);

    collector->stats.lost[reason] += head->count;
    return builder_add_sample(builder, head, &lost, 1);
}

static uint32_t add_sample(struct collector *collector, struct builder *builder,
                           const struct captured_sample *sample, size_t kernel_walked)
{
    const struct sample *head = sample->head;
    uint32_t end = head->stack_end;
    const char *detail_frame = builder_detail_frame_name(builder, head);
    struct stack stack;

    if (head->time_ns &&
        (!collector->first_sample_ns || head->time_ns < collector->first_sample_ns))
        collector->first_sample_ns = head->time_ns;
    if (builder_is_full(builder)) {
        /* Without labels, or the profile would grow on. */
        struct sample bare = {.source = head->source, .count = head->count, .weight = head->weight};

        return add_lost(collector, builder, &bare, LOSS_PROFILE_FULL);
    }
    if (sample->is_lost)
        return add_lost(collector, builder, head, sample->loss);
    stack.builder = builder;
    stack.len = 0;
    if (detail_frame)
        push(&stack, builder_marker_frame(builder, detail_frame));
    if (end == STACK_NOT_TAKEN)
        push(&stack, builder_marker_frame(builder, FRAME_NAME_NO_STACK));
    if (head->kernel_leaf)
        push_kernel_frames(collector, sample, &stack);
    if (head->user_leaf)
        end = push_user_frames(collector, sample, kernel_walked, &stack);
    if (!stack.len)
        end = TRUNCATED_NOT_CODE; /* a jump to address 0 */
    collector->stats.samples_stored += head->count;
    if (end < TRUNCATION_REASON_COUNT) {
        collector->stats.truncated[end] += head->count;
        push(&stack, builder_marker_frame(builder, FRAME_NAME_TRUNCATED));
    } else {
        collector->stats.whole_stacks += head->count;
    }
    return builder_add_sample(builder, head, stack.locations, stack.len);
}

void collector_add(struct collector *collector, struct builder *builder,
                   const struct captured_sample *sample, size_t kernel_walked)
{
    add_moments(collector, builder, sample, add_sample(collector, builder, sample, kernel_walked));
}
