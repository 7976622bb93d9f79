#include "runtime/beam/calls.h"

#include <string.h>

#include "base/hash.h"
#include "runtime/beam/frame_size.h"

#define HALF_MAX_ENTRIES 8192

/* From the root: the wrapper of all threads, the scheduler's function, and its loop. */
#define DIRTY_LOOP_RANK 3

/* An answer is kept as the address of its element here. */
static char answers[BEAM_TOP_SLOTS - BEAM_RETURN_UNKNOWN];

static uint64_t key_of(const struct runtime_frame *frame)
{
    return hash_combine(hash_combine(frame->flags & BEAM_FRAME_IS_CALLING, frame->object),
                        frame->check);
}

static char *find_answer(const struct beam_calls *calls, uint64_t key)
{
    return u64_map_get(&calls->newer, key) ?: u64_map_get(&calls->older, key);
}

static char *read_answer(struct beam_modules *modules, struct target_memory *memory,
                         const struct runtime_frame *frame)
{
    bool is_calling = frame->flags & BEAM_FRAME_IS_CALLING;
    struct beam_function function;

    if (!beam_modules_find(modules, memory, frame->object - is_calling, frame->check, &function))
        return NULL;

    int slot = beam_return_slot(memory, &function, frame->object, is_calling);

    if (memory->was_late || !beam_modules_still_hold(modules, memory, &function))
        return NULL;
    return &answers[slot < BEAM_TOP_SLOTS ? slot - BEAM_RETURN_UNKNOWN : 0];
}

void beam_calls_learn(struct beam_calls *calls, struct beam_modules *modules,
                      struct target_memory *memory, const struct runtime_frame *frame)
{
    uint64_t key = key_of(frame);
    char *answer = find_answer(calls, key) ?: read_answer(modules, memory, frame);

    if (!answer)
        return;
    if (calls->newer.len == HALF_MAX_ENTRIES) {
        u64_map_free(&calls->older);
        calls->older = calls->newer;
        calls->newer = (struct u64_map){0};
    }
    u64_map_put(&calls->newer, key, answer);
}

/* A zeroed frame where there is none. */
static struct runtime_frame find_kind(const struct runtime_stack *stack, uint8_t kind)
{
    for (size_t i = 0; i < stack->frame_count; i++) {
        if (stack->frames[i].kind == kind)
            return stack->frames[i];
    }
    return (struct runtime_frame){0};
}

/* Which of the return addresses behind the innermost function are its callers. */
struct callers {
    bool are_known;
    bool include_link;
    size_t stale_count;
};

static struct callers find_callers(const struct beam_calls *calls,
                                   const struct runtime_frame *slots)
{
    if (!slots->kind)
        return (struct callers){.are_known = true};

    const char *answer = find_answer(calls, key_of(slots));
    int slot = (answer ? (int)(answer - answers) : 0) + BEAM_RETURN_UNKNOWN;

    if (slot == BEAM_RETURN_IN_LINK)
        return (struct callers){!(slots->flags & BEAM_FRAME_IS_CALLING), .include_link = true};
    if (slot == BEAM_RETURN_UNKNOWN || !(slots->detail >> slot & 1))
        return (struct callers){0};

    uint64_t stale = slots->detail >> BEAM_TOP_SLOTS & ((UINT64_C(1) << slot) - 1);

    return (struct callers){true, .stale_count = (size_t)__builtin_popcountll(stale)};
}

/* Erlang's frames stand under the loop of a dirty scheduler, which is C. */
static uint16_t find_dirty_depth(const struct runtime_target *target,
                                 const struct runtime_stack *stack)
{
    const struct beam_build *build = beam_build_of(target);
    size_t rank = 0;

    for (size_t depth = stack->native_count; depth--;) {
        uint64_t address = stack->native[depth] - target->load_bias;

        rank += beam_range_holds(&build->code, address);
        if (build->dirty_loop.bytes ? beam_range_holds(&build->dirty_loop, address)
                                    : stack->is_whole && rank == DIRTY_LOOP_RANK)
            return (uint16_t)depth;
    }
    return RUNTIME_DEPTH_UNKNOWN;
}

/* Frames are only dropped or moved, so the output takes the input's place. */
struct output {
    struct runtime_frame *frames;
    size_t count;
    uint16_t depth;
};

static void add_frame(struct output *out, struct runtime_frame frame)
{
    struct runtime_frame last =
        out->count ? out->frames[out->count - 1] : (struct runtime_frame){0};

    if (last.kind == BEAM_FRAME_CODE && !last.flags && last.object == frame.object)
        return;
    frame.flags &= RUNTIME_FRAME_REPLACES;
    frame.native_depth = out->depth;
    out->frames[out->count++] = frame;
}

static void add_gap(struct output *out)
{
    struct runtime_frame lost = {.kind = BEAM_FRAME_LOST, .native_depth = out->depth};

    if (out->count) {
        out->frames[out->count - 1].flags |= RUNTIME_FRAME_LACKS_CALLER;
        return;
    }
    /* As the leaf it is [unknown]; else the native callee stands for it. */
    bool has_callee = out->depth && out->depth != RUNTIME_DEPTH_UNKNOWN;

    lost.flags = has_callee ? RUNTIME_FRAME_IS_GAP : RUNTIME_FRAME_LACKS_CALLER;
    lost.native_depth -= has_callee;
    out->frames[out->count++] = lost;
}

static void add_calls(struct output *out, const struct runtime_stack *stack, struct callers callers,
                      bool shows_function)
{
    bool is_innermost = true;

    for (size_t i = 0; i < stack->frame_count; i++) {
        struct runtime_frame frame = stack->frames[i];

        if (frame.kind == BEAM_FRAME_LOST || (frame.kind == BEAM_FRAME_SLOTS && !callers.are_known))
            add_gap(out);
        if (frame.kind == BEAM_FRAME_FUNCTION && shows_function)
            add_frame(out, frame);
        if (frame.kind != BEAM_FRAME_CODE)
            continue;

        bool is_shown = is_innermost || callers.are_known;

        if (frame.flags & BEAM_FRAME_IS_LINK)
            is_shown &= callers.include_link;
        else if (!is_innermost && callers.stale_count)
            callers.stale_count--, is_shown = false;
        if (is_shown)
            add_frame(out, frame);
        is_innermost = false;
    }
}

void beam_calls_place(const struct beam_calls *calls, const struct runtime_target *target,
                      struct runtime_stack *stack)
{
    struct runtime_frame loop = find_kind(stack, BEAM_FRAME_LOOP);
    struct runtime_frame slots = find_kind(stack, BEAM_FRAME_SLOTS);
    struct runtime_frame gap = find_kind(stack, 0);
    bool is_dirty = find_kind(stack, BEAM_FRAME_DIRTY).kind;
    struct output out = {stack->frames, .depth = RUNTIME_DEPTH_UNKNOWN};

    if (loop.kind)
        out.depth = loop.native_depth;
    else if (is_dirty)
        out.depth = find_dirty_depth(target, stack);
    /* The C function that calls a NIF is the one that notes it in the process. */
    add_calls(&out, stack, find_callers(calls, &slots), is_dirty || out.depth > 1);
    if (loop.kind)
        add_frame(&out, loop);
    /* The native walk found its gap after the Erlang stack had been read. */
    if (gap.flags & RUNTIME_FRAME_IS_GAP && out.count < stack->frame_count) {
        memmove(out.frames + 1, out.frames, out.count++ * sizeof(gap));
        out.frames[0] = gap;
    }
    stack->frame_count = out.count;
}

void beam_calls_free(struct beam_calls *calls)
{
    u64_map_free(&calls->newer);
    u64_map_free(&calls->older);
}
