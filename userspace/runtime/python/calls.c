/* A run is the frames that one call of the loop runs. Runs and calls come in the same order, so it
 * is enough to know the call of the innermost run. That is not always the innermost call, which may
 * be half made: entered before its frame is linked, or left after it is unlinked. The walker tells
 * by the anchor where it can; otherwise the two are counted. Where they do not tally, no frame gets
 * a place.
 *
 * A greenlet has Python frames of its own, but borrows the native stack from the point at which it
 * was started. What lies beyond belongs to others and changes under it, so the stack ends there. */
#include "runtime/python/calls.h"

#include <stdlib.h>
#include <string.h>

#include "abi/sample.h"
#include "base/text.h"
#include "runtime/python/layout.h"

#define NONE SIZE_MAX

/* A half-made call is the leaf, or has called a function that calls no other. In 3.8 that function,
 * _Py_CheckFunctionResult, calls one more. */
#define HALF_MADE_MAX_DEPTH(minor) ((minor) <= 8 ? 2 : 1)

/* The switch that started a greenlet, and the two functions by which it calls the greenlet's own.
 */
#define GREENLET_ROOT_FRAMES 3

/* 3.11 has flagged a call's first frame this near the loop's start, where no bytecode runs yet. */
#define FLAGGING_BYTES 128

struct run {
    uint64_t anchor; /* or 0 */
    uint16_t first;
    uint16_t count;
};

struct match {
    struct runtime_stack *stack;
    struct run runs[RUNTIME_MAX_FRAMES];
    size_t run_count;
    bool is_last_run_cut;
    bool may_lack_calls; /* only the count from the root would show it */
    size_t half_made_depth;
    size_t anchor_depth;                 /* or NONE */
    uint16_t calls[USER_MAX_FRAMES + 1]; /* their depths */
    size_t call_count;
};

static bool marks_native_frame(const struct runtime_frame *frame)
{
    return frame->kind == PYTHON_KIND_TRAMPOLINE || frame->kind == PYTHON_KIND_PAST_ANCHOR;
}

/* A perf map gives a trampoline the name of the function that it runs, which would show twice. */
static void take_native_marks(struct match *match)
{
    struct runtime_stack *stack = match->stack;
    size_t end = stack->frame_count;

    while (stack->frame_count && marks_native_frame(&stack->frames[stack->frame_count - 1]))
        stack->frame_count--;
    for (size_t i = stack->frame_count; stack->frame_count && i < end; i++) {
        size_t depth = stack->frames[i].native_depth;

        if (stack->frames[i].kind == PYTHON_KIND_PAST_ANCHOR && stack->frames[i].object)
            match->may_lack_calls = true;
        else if (stack->frames[i].kind == PYTHON_KIND_PAST_ANCHOR)
            match->anchor_depth = depth ? depth - 1 : stack->native_count;
        else if (depth < stack->native_count)
            stack->is_hidden[depth] = true;
    }
}

static void take_runs(struct match *match)
{
    struct runtime_stack *stack = match->stack;
    size_t kept = 0;
    size_t first = 0;

    for (size_t i = 0; i < stack->frame_count; i++) {
        struct runtime_frame frame = stack->frames[i];
        bool is_last = i + 1 == stack->frame_count;
        bool is_mark = frame.kind != PYTHON_KIND_CODE;
        bool is_entry = frame.flags & RUNTIME_FRAME_IS_ENTRY;
        bool awaits_mark = !is_last && stack->frames[i + 1].kind == PYTHON_KIND_CALL &&
                           stack->frames[i + 1].object;

        if (!is_mark)
            stack->frames[kept++] = frame;
        if (!is_mark && !is_last && (!is_entry || awaits_mark))
            continue;
        match->runs[match->run_count++] =
            (struct run){is_mark ? frame.object : 0, (uint16_t)first, (uint16_t)(kept - first)};
        match->is_last_run_cut = !is_mark && !is_entry;
        first = kept;
    }
    stack->frame_count = kept;
}

static int compare_runs(const void *left, const void *right)
{
    const struct run *a = left, *b = right;

    if (a->anchor != b->anchor)
        return a->anchor < b->anchor ? -1 : 1;
    return a->first - b->first;
}

/* The native stack grows down, so an inner call has a lower anchor. */
static void sort_runs(struct match *match)
{
    struct runtime_stack *stack = match->stack;
    AUTO_FREE struct runtime_frame *walked =
        xreallocarray(NULL, stack->frame_count + 1, sizeof(*walked));
    uint16_t done = 0;

    memcpy(walked, stack->frames, stack->frame_count * sizeof(*walked));
    qsort(match->runs, match->run_count, sizeof(*match->runs), compare_runs);
    for (struct run *run = match->runs; run < match->runs + match->run_count; run++) {
        memcpy(stack->frames + done, walked + run->first, run->count * sizeof(*walked));
        run->first = done;
        done += run->count;
    }
}

/* Puts the runs of a thread's states in several interpreters in order. Returns false where that is
 * not known, and then keeps them apart. */
static bool order_runs(struct match *match, bool has_anchors)
{
    const struct run *last = &match->runs[match->run_count - 1];
    bool has_inner_mark = false;

    for (const struct run *run = match->runs; run < last; run++)
        has_inner_mark |= run->anchor != 0;
    if (!has_inner_mark)
        return true;
    if (has_anchors && last->anchor) {
        sort_runs(match);
        return true;
    }
    for (const struct run *run = match->runs; run < last; run++) {
        if (run->anchor && run->count)
            match->stack->frames[run->first + run->count - 1].flags |= RUNTIME_FRAME_LACKS_CALLER;
    }
    return false;
}

static void find_calls(struct match *match, const struct loop_code *loop, uint64_t load_bias)
{
    const struct runtime_stack *stack = match->stack;

    for (size_t depth = 0; depth < stack->native_count && depth < ARRAY_LEN(match->calls);
         depth++) {
        if (loop_code_holds(loop, stack->native[depth] - load_bias))
            match->calls[match->call_count++] = (uint16_t)depth;
    }
}

static bool is_in_greenlet(const struct runtime_stack *stack, size_t depth)
{
    const char *path = stack->path_at(stack->context, stack->native[depth]);
    const char *name = basename(path);

    return text_starts_with(name, "_greenlet.") || text_starts_with(name, "greenlet.");
}

/* The depth of the innermost frame of the greenlet module, or NONE. */
static size_t find_switch(const struct runtime_stack *stack)
{
    for (size_t depth = 0; stack->path_at && depth < stack->native_count; depth++) {
        if (is_in_greenlet(stack, depth))
            return depth;
    }
    return NONE;
}

/* Ends the native stack with the switch at this depth. */
static void end_at_switch(struct runtime_stack *stack, size_t depth, bool is_root)
{
    size_t end = depth + 1;

    while (end < stack->native_count && end < depth + GREENLET_ROOT_FRAMES &&
           is_in_greenlet(stack, end))
        end++;
    stack->native_count = end;
    stack->is_whole = is_root;
}

/* The index of the innermost run's call, or NONE. With `has_root`, no call is out of sight. */
static size_t find_first_call(const struct match *match, bool has_root)
{
    if (match->anchor_depth != NONE) {
        for (size_t i = 0; i < match->call_count; i++) {
            if (match->calls[i] == match->anchor_depth)
                return i;
        }
        return NONE;
    }

    bool may_be_half_made = match->call_count && match->calls[0] <= match->half_made_depth;

    if (!has_root)
        return may_be_half_made || match->may_lack_calls ? NONE : 0;
    return may_be_half_made && match->call_count > match->run_count ? 1 : 0;
}

static void set_depths(const struct match *match, size_t first_call)
{
    for (size_t i = 0; i < match->run_count && first_call + i < match->call_count; i++) {
        const struct run *run = &match->runs[i];

        for (size_t at = run->first; at < run->first + run->count; at++)
            match->stack->frames[at].native_depth = match->calls[first_call + i];
    }
}

/* Returns false where no frame has a place. */
static bool match_runs(struct match *match, size_t switch_depth)
{
    bool is_greenlet = switch_depth != NONE;

    /* Drops the calls of other greenlets. During a switch that is all of them, and rightly so: the
     * native stack changes hands before the Python frames do. */
    while (match->call_count && match->calls[match->call_count - 1] > switch_depth)
        match->call_count--;

    bool has_root = match->stack->is_whole || is_greenlet;
    size_t first_call = find_first_call(match, has_root);

    /* A run without a call, or the reverse, may be anywhere. `throw` makes one: it links a
     * generator's frame and does not run it. */
    if (first_call == NONE || (is_greenlet && match->is_last_run_cut) ||
        (has_root && first_call + match->run_count != match->call_count))
        return false;
    set_depths(match, first_call);
    return true;
}

void python_place(const struct loop_code *loop, uint64_t load_bias, unsigned minor,
                  struct runtime_stack *stack)
{
    bool has_anchors = minor >= 11;
    uint64_t leaf_offset = has_anchors && stack->native_count
                               ? stack->native[0] - load_bias - loop->ranges[0].start
                               : UINT64_MAX;
    struct match match;

    match.stack = stack;
    match.run_count = match.call_count = 0;
    match.anchor_depth = NONE;
    match.may_lack_calls = false;
    match.half_made_depth = HALF_MADE_MAX_DEPTH(minor);
    take_native_marks(&match);
    if (stack->frame_count && !match.anchor_depth && leaf_offset < FLAGGING_BYTES)
        stack->frames[0].flags |= RUNTIME_FRAME_IS_ENTRY;
    take_runs(&match);
    for (size_t i = 0; i < stack->frame_count; i++)
        stack->frames[i].native_depth = RUNTIME_DEPTH_UNKNOWN;
    find_calls(&match, loop, load_bias);

    size_t switch_depth = match.call_count || !stack->is_whole ? find_switch(stack) : NONE;
    bool is_placed =
        stack->frame_count && order_runs(&match, has_anchors) && match_runs(&match, switch_depth);

    /* Only frames with a place tell that this switch is the one that started the greenlet. */
    if (switch_depth != NONE)
        end_at_switch(stack, switch_depth, is_placed);
    if (is_placed || !stack->frame_count || leaf_offset >= PYTHON_LINKING_BYTES)
        return;

    /* They may be frames that have returned, so one without a name stands for them all. */
    stack->frames[0] = (struct runtime_frame){.native_depth = RUNTIME_DEPTH_UNKNOWN};
    stack->frame_count = 1;
}
