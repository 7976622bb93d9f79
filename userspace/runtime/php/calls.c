#include "runtime/php/calls.h"

#include "base/vec.h"

struct placing {
    const struct php_build *build;
    uint64_t load_bias;
    struct runtime_stack *stack;

    /* The calls of the loop, innermost first. */
    VEC(struct loop_call {
        size_t depth;
        /* It leads to the next inner one through code that frees a value. A run leaves the list of
         * calls before its variables are freed, so such a call may have no run. */
        bool is_freeing;
    }) loops;
    size_t freeing_count;

    /* The innermost of the loop's callers, if it is not inside the loop now; or SIZE_MAX. A run is
     * in the list a little before its loop starts. */
    size_t starter;
    bool starts_for_freeing; /* as `is_freeing`, between the innermost call and the starter */
};

static uint64_t address_at(const struct placing *placing, size_t depth)
{
    return placing->stack->native[depth] - placing->load_bias;
}

static bool any_holds(const struct php_code *functions, size_t count, uint64_t address)
{
    for (size_t i = 0; i < count; i++) {
        if (php_code_holds(&functions[i], address))
            return true;
    }
    return false;
}

static void read_native_frames(struct placing *placing)
{
    const struct php_build *build = placing->build;
    bool is_freeing = false;

    placing->starter = SIZE_MAX;
    for (size_t depth = 0; depth < placing->stack->native_count; depth++) {
        uint64_t address = address_at(placing, depth);

        if (loop_code_holds(&build->loop, address)) {
            VEC_PUSH(&placing->loops, {depth, is_freeing});
            placing->freeing_count += is_freeing;
            is_freeing = false;
        } else if (any_holds(build->freers, PHP_FREERS, address)) {
            is_freeing = placing->loops.len;
            placing->starts_for_freeing |= !placing->loops.len && placing->starter != SIZE_MAX;
        } else if (!placing->loops.len && placing->starter == SIZE_MAX &&
                   any_holds(build->layout.loop_callers, PHP_LOOP_CALLERS, address)) {
            placing->starter = depth;
        }
        /* A fiber's first function "returns" to there, but was not called from there. */
        if (depth && depth + 1 < placing->stack->native_count &&
            php_code_holds(&build->layout.fiber_start, address))
            placing->stack->is_hidden[depth] = true;
    }
}

/* The generators that wait in `yield from` join the run of the one that they wait for. */
static bool ends_run(const struct runtime_stack *stack, size_t index)
{
    if (stack->frames[index].flags & PHP_FRAME_IS_INTERNAL)
        return false;
    return index + 1 == stack->frame_count ||
           (stack->frames[index].flags & (RUNTIME_FRAME_IS_ENTRY | PHP_FRAME_WAITS) &&
            !(stack->frames[index + 1].flags & PHP_FRAME_WAITS));
}

static void drop_freeing_loops(struct placing *placing)
{
    size_t kept = 0;

    VEC_FOR_EACH(loop, &placing->loops) {
        if (!loop->is_freeing)
            placing->loops.items[kept++] = *loop;
    }
    placing->loops.len = kept;
}

/* Makes `loops` list the native frame of each run in turn. Returns false where that is in doubt. */
static bool match_runs(struct placing *placing)
{
    const struct runtime_stack *stack = placing->stack;
    size_t calls = placing->loops.len;
    size_t runs = 0;
    bool has_begun = false; /* the innermost run is known to be in its loop */

    for (size_t i = 0; i < stack->frame_count; i++) {
        runs += ends_run(stack, i);
        has_begun |= stack->frames[i].flags & PHP_FRAME_IS_IN_REGISTER;
    }
    if (!stack->is_whole)
        return has_begun && !placing->freeing_count;

    bool may_be_starting =
        placing->starter != SIZE_MAX && stack->frames[0].flags & RUNTIME_FRAME_IS_ENTRY;

    if (calls == runs)
        return has_begun || !may_be_starting ||
               !(placing->freeing_count || placing->starts_for_freeing);
    if (placing->freeing_count) {
        drop_freeing_loops(placing);
        return has_begun && placing->loops.len == runs;
    }
    if (calls == runs + 1) {
        memmove(placing->loops.items, placing->loops.items + 1, runs * sizeof(struct loop_call));
        placing->loops.len--;
    } else if (calls + 1 == runs && may_be_starting) {
        VEC_PUSH(&placing->loops, {0});
        memmove(placing->loops.items + 1, placing->loops.items, calls * sizeof(struct loop_call));
        placing->loops.items[0].depth = placing->starter;
    }
    return placing->loops.len == runs;
}

/* Whether the frame is zend_call_function's, and may be calling an internal function. */
static bool may_call_internal(const struct placing *placing, size_t depth)
{
    const struct php_build *build = placing->build;

    return loop_code_holds(&build->call_function, address_at(placing, depth)) &&
           !(depth && loop_code_holds(&build->loop, address_at(placing, depth - 1)));
}

/* Places `count` internal functions in a row among the native frames from `first` to before `end`,
 * which is the depth of the run that they were called from. */
static bool place_internals(const struct placing *placing, struct runtime_frame *frames,
                            size_t count, size_t first, size_t end)
{
    size_t called_by_c = count - !(frames[count - 1].flags & PHP_FRAME_IS_CALLED_BY_C);
    size_t callers = 0;

    for (size_t depth = first; depth < end; depth++)
        callers += may_call_internal(placing, depth);
    /* A zend_call_function that is the leaf may be before or past its call. */
    if (callers == called_by_c + 1 && !first && may_call_internal(placing, 0))
        first = 1;
    else if (called_by_c && callers != called_by_c)
        return false;
    for (size_t depth = first, i = 0; i < called_by_c; depth++) {
        if (may_call_internal(placing, depth))
            frames[i++].native_depth = (uint16_t)depth;
    }
    if (called_by_c == count)
        return true;
    if (end == placing->stack->native_count)
        return false;

    /* The walker gives the JIT's code this address for its caller. */
    bool is_compiled =
        end > first && address_at(placing, end) + 1 == placing->build->layout.loop_body;

    frames[count - 1].native_depth = (uint16_t)(end - is_compiled);
    return true;
}

/* Returns how many frames, from the innermost, have a place. */
static size_t place_frames(const struct placing *placing)
{
    struct runtime_stack *stack = placing->stack;
    size_t run = 0;
    size_t first = 0; /* the depth that follows the last run's */

    for (size_t i = 0, count; i < stack->frame_count; i += count) {
        bool has_loop = run < placing->loops.len;
        size_t depth = has_loop ? placing->loops.items[run].depth : stack->native_count;

        for (count = 0; i + count < stack->frame_count; count++) {
            if (!(stack->frames[i + count].flags & PHP_FRAME_IS_INTERNAL))
                break;
        }
        if (count ? !place_internals(placing, stack->frames + i, count, first, depth) : !has_loop)
            return i;
        if (count)
            continue;
        count = 1;
        stack->frames[i].native_depth = (uint16_t)depth;
        first = depth + 1;
        run += ends_run(stack, i);
    }
    return stack->frame_count;
}

void php_calls_place(const struct php_build *build, uint64_t load_bias, struct runtime_stack *stack)
{
    struct placing placing = {.build = build, .load_bias = load_bias, .stack = stack};
    size_t placed = 0;

    if (!stack->frame_count)
        return;
    read_native_frames(&placing);

    /* Within a switch, the list of calls may be one fiber's and the native stack another's. */
    bool is_switching =
        stack->native_count && any_holds(build->switchers, PHP_SWITCHERS, address_at(&placing, 0));

    if (!is_switching && match_runs(&placing))
        placed = place_frames(&placing);
    for (size_t i = placed; i < stack->frame_count; i++)
        stack->frames[i].native_depth = RUNTIME_DEPTH_UNKNOWN;
    VEC_FREE(&placing.loops);
}
