/* A run is the frames from one that C called to the next such. Runs and calls of the loop come in
 * the same order, and nothing ties one to the other, so they are counted from the root. Where they
 * do not tally, no frame gets a place. */
#include "runtime/perl/calls.h"

#include "abi/sample.h"

/* From perl_run, perhaps through a helper, to the loop. */
#define MAIN_MAX_DISTANCE 2

struct calls {
    uint16_t depths[USER_MAX_FRAMES + 1];
    size_t count;
    bool runs_main; /* the outermost is the main program's */
};

static bool is_in(const struct perl_function *function, uint64_t address)
{
    return address - function->address < function->bytes;
}

static bool is_in_any(const struct perl_function *functions, size_t count, uint64_t address)
{
    for (size_t i = 0; i < count; i++) {
        if (is_in(&functions[i], address))
            return true;
    }
    return false;
}

/* An `eval` in code that C has called starts the loop anew, to catch a `die`, and the run goes on
 * there. Its op does that through one helper, most often by a tail call. No call from C has so few
 * frames: it has an op's function, and what that calls. */
static bool continues_run(const struct runtime_target *target, const uint64_t *between,
                          size_t count)
{
    const struct perl_build *build = perl_build_of(target);

    return count == 1 ||
           (count == 2 &&
            is_in_any(build->catchers, PERL_CATCHERS, between[1] - target->load_bias) &&
            !is_in_any(build->callbacks, PERL_CALLBACKS, between[0] - target->load_bias));
}

static void find_calls(const struct runtime_target *target, const struct runtime_stack *stack,
                       struct calls *out)
{
    const struct perl_build *build = perl_build_of(target);
    size_t last = 0;

    out->count = 0;
    out->runs_main = false;
    for (size_t depth = 0; depth < stack->native_count && depth < ARRAY_LEN(out->depths); depth++) {
        uint64_t address = stack->native[depth] - target->load_bias;

        if (is_in(&build->main_runner, address))
            out->runs_main = out->count && depth - last <= MAIN_MAX_DISTANCE;
        if (!is_in(&build->loop, address))
            continue;
        if (!out->count || !continues_run(target, &stack->native[last + 1], depth - last - 1))
            out->depths[out->count++] = (uint16_t)depth;
        last = depth;
    }
}

static size_t count_flagged(const struct runtime_stack *stack, size_t from, uint8_t flag)
{
    size_t count = 0;

    for (size_t i = from; i < stack->frame_count; i++)
        count += (stack->frames[i].flags & flag) != 0;
    return count;
}

/* Whether the one run that has no call is surely the innermost: C has pushed its context, and has
 * yet to enter the loop, or is between two calls. */
static bool is_innermost_idle(const struct runtime_stack *stack)
{
    uint8_t flags = stack->frames[0].flags;

    return (flags & RUNTIME_FRAME_IS_ENTRY) &&
           ((flags & PERL_FRAME_MAY_REST) || !count_flagged(stack, 1, PERL_FRAME_MAY_REST));
}

void perl_place(void *state, const struct runtime_target *target, struct runtime_stack *stack)
{
    struct calls calls;
    size_t kept = 0;
    size_t run = 0;

    (void)state;
    find_calls(target, stack, &calls);

    /* A thread, an END block and an embedding program have a statement left over, but no caller. */
    if (stack->frame_count && stack->frames[stack->frame_count - 1].kind == PERL_KIND_MAIN &&
        !calls.runs_main)
        stack->frame_count--;

    size_t runs = count_flagged(stack, 0, RUNTIME_FRAME_IS_ENTRY);
    size_t idle = stack->is_whole && runs == calls.count + 1 && is_innermost_idle(stack);
    bool is_placed = stack->is_whole && runs == calls.count + idle;

    for (size_t i = idle; i < stack->frame_count; i++) {
        struct runtime_frame frame = stack->frames[i];

        frame.native_depth =
            is_placed && run < calls.count ? calls.depths[run] : RUNTIME_DEPTH_UNKNOWN;
        run += (frame.flags & RUNTIME_FRAME_IS_ENTRY) != 0;
        if (frame.kind != PERL_KIND_MARK)
            stack->frames[kept++] = frame;
    }
    stack->frame_count = kept;
}
