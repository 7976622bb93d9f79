/* C calls Ruby code by pushing a frame with RUNTIME_FRAME_IS_ENTRY and calling vm_exec. So such
 * frames and those calls come in the same order, and are paired from the root. Only the innermost
 * pair may be half made. Where they do not tally, no frame gets a place.
 *
 * A span is the native frames from one call of vm_exec inwards, up to the next. Its Ruby frames
 * stand below the interpreter or in the place of the JIT's code, and its C methods further in. */
#include "runtime/ruby/calls.h"

#include <string.h>
#include <sys/param.h>

#include "base/hash.h"
#include "base/memory.h"
#include "base/text.h"
#include "runtime/ruby/layout.h"

#define NONE SIZE_MAX
#define MAX_FUNCTIONS 4096

/* Where a function ends is not known here. Most that are methods are shorter than this. */
#define FUNCTION_BYTES 1024

/* Between the interpreter and the JIT's code stands at most vm_sendish. */
#define JIT_MAX_DISTANCE 2

/* The depths from `inner` up to `at`, where the last frame was placed, are still free. */
struct span_left {
    size_t inner;
    size_t at;
    bool is_jit;
};

static uint64_t function_key(const struct runtime_frame *frame)
{
    return hash_combine(hash_combine(0, frame->object), frame->check);
}

void ruby_calls_note_function(struct ruby_calls *calls, const struct runtime_frame *c_method,
                              uint64_t function)
{
    if (function && calls->functions.len < MAX_FUNCTIONS)
        u64_map_put(&calls->functions, function_key(c_method), (void *)(uintptr_t)function);
}

void ruby_calls_free(struct ruby_calls *calls)
{
    u64_map_free(&calls->functions);
}

static unsigned kind_of(const struct runtime_frame *frame)
{
    return frame->kind & RUBY_KIND_MASK;
}

/* The walker's marks come last, and the last is the outermost. */
static void take_root(struct runtime_stack *stack)
{
    size_t root = NONE;

    while (stack->frame_count &&
           kind_of(&stack->frames[stack->frame_count - 1]) == RUBY_KIND_ROOT) {
        stack->frame_count--;
        if (root == NONE)
            root = stack->frames[stack->frame_count].native_depth;
    }
    if (root < stack->native_count) {
        stack->native_count = root + 1;
        stack->is_whole = true;
    }
}

static bool is_jit_code(const struct runtime_stack *stack, size_t depth)
{
    const char *path = stack->path_at ? stack->path_at(stack->context, stack->native[depth]) : "/";

    return !*path || text_starts_with(path, "//anon") || text_starts_with(path, "[anon");
}

/* The depth of the caller of the next vm_exec inside `depth`, or 0. */
static size_t find_span_end(const struct ruby_calls *calls, const struct runtime_stack *stack,
                            size_t depth)
{
    while (depth && !ruby_range_holds(calls->loop.entry, stack->native[depth - 1]))
        depth--;
    return depth;
}

static struct span_left enter_span(const struct ruby_calls *calls, struct runtime_stack *stack,
                                   size_t call)
{
    struct span_left span = {find_span_end(calls, stack, call), call, false};

    if (span.at > span.inner && ruby_range_holds(calls->loop.core, stack->native[span.at - 1]))
        span.at--;

    size_t free = span.at - span.inner;

    for (size_t distance = 1; distance <= JIT_MAX_DISTANCE && distance <= free; distance++) {
        if (!is_jit_code(stack, span.at - distance))
            continue;
        span.at -= distance - 1;
        span.is_jit = true;
        /* ZJIT has a native frame for each method. */
        while (span.at > span.inner && is_jit_code(stack, span.at - 1))
            stack->is_hidden[--span.at] = true;
        break;
    }
    return span;
}

/* A C method stands just above its function, or else where the last frame does. */
static void pass_to_function(const struct ruby_calls *calls, const struct runtime_stack *stack,
                             const struct runtime_frame *frame, struct span_left *span)
{
    uint64_t function = (uintptr_t)u64_map_get(&calls->functions, function_key(frame));
    uint64_t nearest = FUNCTION_BYTES;

    for (size_t depth = span->at; function && depth > span->inner; depth--) {
        if (stack->native[depth - 1] - function < nearest) {
            nearest = stack->native[depth - 1] - function;
            span->at = depth;
        }
    }
}

/* Code of a JIT other than YJIT leaves no sign in its frame, and its pc is just as stale. */
static void forget_line(struct runtime_frame *frame)
{
    if ((frame->kind & (RUBY_KIND_IS_RUNNING | RUBY_KIND_IS_COMPILED)) == RUBY_KIND_IS_RUNNING)
        frame->detail &= kind_of(frame) == RUBY_KIND_CODE ? RUBY_METHOD_MASK : 0;
}

static void set_depths(const struct ruby_calls *calls, struct runtime_stack *stack)
{
    /* Outside every call of vm_exec there are only C methods, and no caller to stand below. */
    size_t root = stack->native_count - 1;
    struct span_left span = {find_span_end(calls, stack, stack->native_count), root, false};

    for (size_t i = stack->frame_count; i--;) {
        struct runtime_frame *frame = &stack->frames[i];

        if (frame->flags & RUNTIME_FRAME_IS_ENTRY)
            span = enter_span(calls, stack, span.inner - 1);
        else if (kind_of(frame) == RUBY_KIND_C_METHOD)
            pass_to_function(calls, stack, frame, &span);
        if (span.at == root)
            span.at = MIN(span.inner, root);
        if (span.is_jit)
            forget_line(frame);
        frame->native_depth = (uint16_t)span.at;
    }
}

/* A frame that has been pushed for a call of vm_exec still to come has not begun to run. It may
 * not even have its flag yet, but only by vm_exec does a C method call Ruby code. */
static void drop_waiting_frame(struct runtime_stack *stack, bool lacks_call)
{
    struct runtime_frame *end = stack->frames + stack->frame_count;
    struct runtime_frame *leaf = stack->frames;

    if (leaf < end && kind_of(leaf) == RUBY_KIND_COLLECTOR)
        leaf++;
    if (leaf == end || kind_of(leaf) == RUBY_KIND_C_METHOD)
        return;
    if (leaf->flags & RUNTIME_FRAME_IS_ENTRY
            ? lacks_call
            : leaf + 1 < end && kind_of(leaf + 1) == RUBY_KIND_C_METHOD) {
        memmove(leaf, leaf + 1, (size_t)(end - leaf - 1) * sizeof(*leaf));
        stack->frame_count--;
    }
}

static size_t count_entries(const struct runtime_stack *stack)
{
    size_t count = 0;

    for (size_t i = 0; i < stack->frame_count; i++)
        count += !!(stack->frames[i].flags & RUNTIME_FRAME_IS_ENTRY);
    return count;
}

void ruby_calls_place(const struct ruby_calls *calls, struct runtime_stack *stack)
{
    size_t call_count = 0;

    take_root(stack);
    for (size_t i = 0; i < stack->frame_count; i++)
        stack->frames[i].native_depth = RUNTIME_DEPTH_UNKNOWN;
    if (!stack->is_whole || !stack->native_count)
        return;
    for (size_t depth = 0; depth < stack->native_count; depth++)
        call_count += ruby_range_holds(calls->loop.entry, stack->native[depth]);
    drop_waiting_frame(stack, count_entries(stack) == call_count + 1);
    /* The innermost call may be returning, with its frame gone. */
    if (call_count - count_entries(stack) <= 1)
        set_depths(calls, stack);
}
