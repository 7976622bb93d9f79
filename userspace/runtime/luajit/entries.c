/* The nth entry that the walker has listed is the nth native frame of the interpreter or of a
 * trace, and it has to have that frame's return address. The native frame is hidden: its name, if
 * any, is that of one bytecode's handler, and would split each caller by what its leaf is doing. */
#include "runtime/luajit/entries.h"

#include "abi/stack_copy.h"

struct findings {
    struct runtime_frame trace; /* its depth is unknown where there is none */
    size_t first_depth;         /* at which a listed entry may be */
    bool is_stale;
    bool is_astray;
};

/* Takes out the frames that the native walk has added. */
static struct findings take_findings(struct runtime_stack *stack)
{
    struct findings found = {.trace.native_depth = RUNTIME_DEPTH_UNKNOWN};
    size_t kept = 0;

    for (size_t i = 0; i < stack->frame_count; i++) {
        struct runtime_frame frame = stack->frames[i];

        found.is_astray |= frame.kind == LUAJIT_FRAME_ENTRY && frame.detail == LUAJIT_ENDS_ASTRAY;
        if (frame.kind == LUAJIT_FRAME_TRACE)
            found.trace = frame;
        else if (frame.kind == LUAJIT_FRAME_STALE)
            found.is_stale = true;
        else if (frame.kind == LUAJIT_FRAME_UNLISTED)
            found.first_depth = frame.native_depth + 1U;
        else
            stack->frames[kept++] = frame;
    }
    stack->frame_count = kept;
    return found;
}

static bool is_entry(const struct luajit_layout *layout, const struct runtime_stack *stack,
                     size_t trace_depth, size_t depth)
{
    return depth == trace_depth || luajit_code_holds(&layout->interpreter, stack->native[depth]);
}

void luajit_entries_place(const struct luajit_layout *layout, struct runtime_stack *stack)
{
    struct findings found = take_findings(stack);
    size_t depth = found.is_astray ? RUNTIME_DEPTH_UNKNOWN : found.first_depth;
    size_t kept = 0;
    size_t first = 0; /* of the present entry's calls, among those kept */

    for (size_t i = 0; i < stack->frame_count; i++) {
        struct runtime_frame frame = stack->frames[i];

        if (frame.kind != LUAJIT_FRAME_ENTRY) {
            frame.native_depth = RUNTIME_DEPTH_UNKNOWN;
            if (!found.is_stale)
                stack->frames[kept++] = frame;
            continue;
        }
        while (depth < stack->native_count &&
               !is_entry(layout, stack, found.trace.native_depth, depth))
            depth++;
        if (depth + 1 >= stack->native_count ||
            stack->native[depth + 1] != walk_call_site(frame.object))
            depth = RUNTIME_DEPTH_UNKNOWN;
        if (first < kept && depth != RUNTIME_DEPTH_UNKNOWN) {
            if (depth == found.trace.native_depth &&
                stack->frames[first].kind == LUAJIT_FRAME_TRACED)
                stack->frames[first] = found.trace;
            if (frame.detail != LUAJIT_ENDS_WHOLE)
                stack->frames[kept - 1].flags |= RUNTIME_FRAME_LACKS_CALLER;
            stack->is_hidden[depth] = true;
        }
        for (; first < kept; first++)
            stack->frames[first].native_depth = (uint16_t)depth;
        depth += depth != RUNTIME_DEPTH_UNKNOWN;
        found.is_stale = false;
    }
    stack->frame_count = kept;
}
