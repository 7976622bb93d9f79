/* Sorted stacks need no tree: the stacks under a frame are a run of the list. */
#include "report/flame_layout.h"

#include <string.h>

struct placer {
    const struct flame_stacks *stacks;
    struct flame_layout *out;
    double min_width;
    bool has_vanished;
};

struct run {
    const struct flame_stack *first;
    const struct flame_stack *end;
};

static size_t shared_len(const struct flame_stack *a, const struct flame_stack *b)
{
    size_t len = 0;

    while (len < a->len && len < b->len && a->words[len] == b->words[len])
        len++;
    return len;
}

/* A stack comes after those that extend it, so a frame's own time is at its right. */
static int compare_stacks(const void *left, const void *right, void *stacks)
{
    const struct flame_stack *a = left, *b = right;
    size_t at = shared_len(a, b);

    if (at == a->len || at == b->len)
        return COMPARE(b->len, a->len);
    return strcmp(flame_word(stacks, a->words[at]), flame_word(stacks, b->words[at]));
}

/* Where the stacks give a frame different kinds, the heaviest one decides. */
static struct flame_frame measure(const struct placer *placer, struct run run, uint32_t depth)
{
    struct flame_frame frame = {
        .depth = depth, .kind = FRAME_MARKER, .has_vanished = placer->has_vanished};
    int64_t heaviest = 0;

    for (const struct flame_stack *stack = run.first; stack < run.end; stack++) {
        frame.value = profile_value_add(frame.value, stack->value);
        frame.width += (double)stack->value;
        frame.base_value += (double)stack->base_value;
        if (depth && stack->value > heaviest) {
            heaviest = stack->value;
            frame.kind = placer->stacks->kinds.items[stack->first_kind + depth - 1];
        }
    }
    frame.base_value *= placer->stacks->base_scale;
    if (placer->has_vanished)
        frame.width = frame.base_value;
    return frame;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by FLAME_MAX_DEPTH */
static void place(const struct placer *placer, struct run run, struct flame_frame frame)
{
    struct flame_layout *out = placer->out;
    uint32_t depth = frame.depth;
    double start = frame.start;

    if (frame.width <= 0)
        return;
    if (depth && frame.width < placer->min_width) {
        out->omits_narrow_frames = true;
        return;
    }
    VEC_PUSH(&out->frames, frame);
    if (depth >= out->row_count)
        out->row_count = depth + 1;
    if (depth == FLAME_MAX_DEPTH) {
        out->omits_deep_frames |= run.first->len > depth;
        return;
    }
    for (struct run part = {run.first, run.first}; part.end < run.end && part.end->len > depth;) {
        part.first = part.end;

        uint32_t word = part.first->words[depth];

        while (part.end < run.end && part.end->len > depth && part.end->words[depth] == word)
            part.end++;

        struct flame_frame child = measure(placer, part, depth + 1);

        child.name = flame_word(placer->stacks, word);
        child.start = start;
        start += child.width;
        place(placer, part, child);
    }
}

static size_t zero_negative_values(struct flame_stacks *stacks)
{
    size_t count = 0;

    VEC_FOR_EACH(stack, &stacks->list) {
        count += stack->value < 0 || stack->base_value < 0;
        stack->value = stack->value < 0 ? 0 : stack->value;
        stack->base_value = stack->base_value < 0 ? 0 : stack->base_value;
    }
    return count;
}

void flame_lay_out(struct flame_stacks *stacks, double min_share, struct flame_layout *out)
{
    AUTO_VEC VEC(struct flame_stack) vanished = {0};
    const struct flame_stack *last_drawn = NULL;

    *out = (struct flame_layout){.negative_count = zero_negative_values(stacks)};
    if (!stacks->list.len)
        return;
    flame_stacks_sort(stacks, compare_stacks);
    VEC_RESERVE(&vanished, 1);
    VEC_FOR_EACH(stack, &stacks->list) {
        if (stack->value)
            last_drawn = stack;
        else if (stack->base_value && (!last_drawn || shared_len(stack, last_drawn) < stack->len))
            VEC_PUSH(&vanished, *stack);
    }

    struct placer left = {.stacks = stacks, .out = out};
    struct placer right = {.stacks = stacks, .out = out, .has_vanished = true};
    struct run all = {stacks->list.items, stacks->list.items + stacks->list.len};
    struct run gone = {vanished.items, vanished.items + vanished.len};
    struct flame_frame root = measure(&left, all, 0), second_root = measure(&right, gone, 0);

    root.name = "all";
    second_root.name = "[vanished]";
    second_root.start = root.width;
    out->total = root.value;
    out->base_total = root.base_value;
    out->vanished = second_root.width;
    out->width = root.width + second_root.width;
    left.min_width = right.min_width = out->width * min_share;
    place(&left, all, root);
    place(&right, gone, second_root);
}
