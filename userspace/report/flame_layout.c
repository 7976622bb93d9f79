/* There is no tree: the stacks under a frame are a run of the list. A run is put in order only when
 * its frame is drawn, and most frames of a large profile are too narrow for that. */
#include "report/flame_layout.h"

#include <stdlib.h>
#include <string.h>

/* Reused for each run. A key is a word plus one, or 0 for a stack that has ended. */
struct scratch {
    uint32_t *count_of_key; /* all zero between runs */
    VEC(uint32_t) keys;
    VEC(struct flame_stack) stacks;
};

struct placer {
    struct flame_stacks *stacks;
    struct flame_layout *out;
    struct scratch *scratch;
    double min_width;
    bool has_vanished;
};

struct run {
    struct flame_stack *first;
    struct flame_stack *end;
};

static size_t shared_len(const struct flame_stack *a, const struct flame_stack *b)
{
    size_t len = 0;

    while (len < a->len && len < b->len && a->words[len] == b->words[len])
        len++;
    return len;
}

/* A stack comes after those that extend it. */
static int compare_stacks(const void *left, const void *right, void *stacks)
{
    const struct flame_stack *a = left, *b = right;
    size_t at = shared_len(a, b);

    if (at == a->len || at == b->len)
        return COMPARE(b->len, a->len);
    return strcmp(flame_word(stacks, a->words[at]), flame_word(stacks, b->words[at]));
}

static uint32_t key_at(const struct flame_stack *stack, uint32_t depth)
{
    return depth < stack->len ? stack->words[depth] + 1 : 0;
}

static int compare_keys(const void *left, const void *right, void *stacks)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

    return a && b ? strcmp(flame_word(stacks, a - 1), flame_word(stacks, b - 1)) : COMPARE(a, b);
}

/* A counting sort by the word at `depth`. The stacks that have ended come first. */
static void order_run(const struct placer *placer, struct run run, uint32_t depth)
{
    struct scratch *scratch = placer->scratch;
    uint32_t *counts = scratch->count_of_key;
    uint32_t previous = 0, offset = 0;
    bool is_ordered = true;

    scratch->keys.len = scratch->stacks.len = 0;
    VEC_RESERVE(&scratch->keys, 1);
    for (const struct flame_stack *stack = run.first; stack < run.end; stack++) {
        uint32_t key = key_at(stack, depth);

        if (!counts[key]++)
            VEC_PUSH(&scratch->keys, key);
        if (is_ordered && key != previous)
            is_ordered = compare_keys(&previous, &key, placer->stacks) < 0;
        previous = key;
    }
    if (!is_ordered) {
        qsort_r(scratch->keys.items, scratch->keys.len, sizeof(uint32_t), compare_keys,
                placer->stacks);
        VEC_FOR_EACH(key, &scratch->keys) {
            uint32_t count = counts[*key];

            counts[*key] = offset;
            offset += count;
        }
        VEC_APPEND(&scratch->stacks, run.first, offset);
        VEC_FOR_EACH(stack, &scratch->stacks)
            run.first[counts[key_at(stack, depth)]++] = *stack;
    }
    VEC_FOR_EACH(key, &scratch->keys)
        counts[*key] = 0;
}

/* Where the stacks give a frame different kinds, the heaviest one decides. */
static struct flame_frame measure(const struct placer *placer, struct run run, uint32_t depth)
{
    struct flame_frame frame = {
        .depth = depth, .kind = FRAME_MARKER, .has_vanished = placer->has_vanished};
    const struct flame_stack *heaviest = run.first;

    for (const struct flame_stack *stack = run.first; stack < run.end; stack++) {
        frame.value = profile_value_add(frame.value, stack->value);
        frame.width += (double)stack->value;
        frame.base_value += (double)stack->base_value;
        if (stack->value > heaviest->value)
            heaviest = stack;
    }
    frame.base_value *= placer->stacks->base_scale;
    if (placer->has_vanished)
        frame.width = frame.base_value;
    if (depth && frame.width >= placer->min_width)
        frame.kind = flame_kind(placer->stacks, heaviest, depth - 1);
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
    order_run(placer, run, depth);
    while (run.first < run.end && run.first->len == depth)
        run.first++;
    if (depth == FLAME_MAX_DEPTH) {
        out->omits_deep_frames |= run.first < run.end;
        return;
    }
    for (struct run part = {run.first, run.first}; part.end < run.end;) {
        part.first = part.end;

        uint32_t word = part.first->words[depth];

        while (part.end < run.end && part.end->words[depth] == word)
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
    bool has_candidates = false;

    *out = (struct flame_layout){.negative_count = zero_negative_values(stacks)};
    if (!stacks->list.len)
        return;
    VEC_FOR_EACH(stack, &stacks->list)
        has_candidates |= stack->base_value && !stack->value;
    if (has_candidates)
        flame_stacks_sort(stacks, compare_stacks);
    VEC_RESERVE(&vanished, 1);
    VEC_FOR_EACH(stack, &stacks->list) {
        if (stack->value)
            last_drawn = stack;
        else if (stack->base_value && (!last_drawn || shared_len(stack, last_drawn) < stack->len))
            VEC_PUSH(&vanished, *stack);
    }

    AUTO_FREE uint32_t *counts = xcalloc(intern_count(&stacks->words) + 1, sizeof(uint32_t));
    struct scratch scratch = {.count_of_key = counts};
    struct placer left = {.stacks = stacks, .out = out, .scratch = &scratch};
    struct placer right = {.stacks = stacks, .out = out, .scratch = &scratch, .has_vanished = true};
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
    VEC_FREE(&scratch.keys);
    VEC_FREE(&scratch.stacks);
}
