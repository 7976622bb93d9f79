#include "unwind/replay.h"

#include <string.h>

#include "base/memory.h"
#include "unwind/replay_home.h"

#define HUGE_FRAME_MIN_BYTES (128 * KIB)

bool replay_read_copy(struct walk_home *home, uint64_t address, void *out, size_t len)
{
    const struct stack_copy *copy = home->copy;
    uint64_t offset = address - stack_copy_base(copy);
    bool is_outer = copy->gap.bytes && address + len > copy->gap.start;

    if (address < copy->start || address >= copy->end || copy->end - address < len ||
        (is_outer && address < copy->gap.start + copy->gap.bytes)) {
        home->has_left_copy = true;
        return false;
    }
    offset -= is_outer ? copy->gap.bytes : 0;
    if (!(copy->present_pages >> offset / ARCH_PAGE_BYTES & 1) ||
        !(copy->present_pages >> (offset + len - 1) / ARCH_PAGE_BYTES & 1))
        return false;
    memcpy(out, copy->bytes + offset, len);
    return true;
}

/* perf's copies begin at the stack pointer. An epilogue's rules still point below that, at the
 * slots of registers that it has popped, and those hold their caller's values again. */
static struct unwind_rule without_popped_slots(struct walk_home *home,
                                               const struct walk_state *state,
                                               struct unwind_rule rule)
{
    uint64_t base;

    if (rule.kind != RULE_OFFSET || !walk_register(home, state, rule.base, &base))
        return rule;
    for (unsigned which = SAVED_FP; which < SAVED_REGISTER_COUNT; which++) {
        uint64_t slot = base + (uint64_t)((int64_t)rule.cfa_offset + rule.saved[which]);

        if (RULE_SAVED_HOW(&rule, which) == SAVED_AT_CFA &&
            state->registers.sp - slot - 1 < ARCH_RED_ZONE_BYTES)
            rule.saved_how &= (uint8_t) ~(3U << 2 * which);
    }
    return rule;
}

static uint32_t step(struct walk_home *home, struct walk_state *state,
                     const struct unwind_rule *rule, uint64_t *frame)
{
    uint32_t end =
        home->runtime ? home->runtime->walker->step(home, state, rule) : WALKER_STEP_NATIVE;

    if (end != WALKER_STEP_NATIVE)
        return end;
    home->has_left_copy = false;
    if (rule->kind == RULE_NONE && walk_jit_edge_step(home, state))
        return STACK_UNFINISHED;
    return walk_step(home, state, rule, frame);
}

/* Moves past native code that cannot be walked, to the frame that its runtime called it from. */
static bool leap_to_runtime(struct walk_home *home, struct walk_state *state)
{
    const struct walker_progress *walker = &home->copy->walker;

    if (!home->runtime || !walker->has_begun || !walker->last_frame.ip ||
        walker->last_frame.sp <= state->registers.sp || walker->last_frame.sp >= home->copy->end ||
        !walker_push(home, (struct runtime_frame){.flags = RUNTIME_FRAME_IS_GAP}))
        return false;
    *state = (struct walk_state){walker->last_frame, .fp_is_trusted = true};
    return true;
}

/* A walk reads only the two ends of a frame. */
static void note_frame_size(struct replay_frames *frames, const struct unwind_rule *rule,
                            uint64_t bottom, uint64_t top)
{
    uint64_t start = (bottom / ARCH_PAGE_BYTES + 2) * ARCH_PAGE_BYTES;
    uint64_t end = (top / ARCH_PAGE_BYTES - 1) * ARCH_PAGE_BYTES;

    if (rule->kind == RULE_OFFSET && top - bottom >= HUGE_FRAME_MIN_BYTES &&
        top - bottom < STACK_MAX_BYTES && end - start > frames->huge_frame.bytes)
        frames->huge_frame = (struct stack_gap){start, end - start};
}

static uint32_t walk_on(struct walk_home *home, struct walk_state *state,
                        struct replay_frames *frames, replay_rule_finder *find_rule, void *context)
{
    const struct stack_copy *copy = home->copy;

    for (;;) {
        uint64_t leaf;
        uint64_t *frame = frames->len ? &frames->callers[frames->len - 1] : &leaf;
        uint32_t end = STACK_NEEDS_TABLE;
        const struct unwind_rule *rule = find_rule(context, walk_frame_address(state), &end);
        struct unwind_rule amended;
        uint64_t sp = state->registers.sp;

        if (!rule)
            return end;

        bool lacks_red_zone = state->was_interrupted && state->registers.sp == copy->start;

        if (lacks_red_zone) {
            amended = without_popped_slots(home, state, *rule);
            rule = &amended;
        }
        home->native_depth = (uint16_t)frames->len;
        home->has_left_copy = false;
        end = step(home, state, rule, frame);
        if (home->has_left_copy && end != STACK_UNFINISHED) {
            /* Past the top of the one stack there is nothing that a true frame points to. But a
             * function may keep its frame's address in the red zone. */
            bool needs_red_zone = lacks_red_zone && rule->kind == RULE_DEREFERENCE;
            bool had_all = copy->reaches_top && !needs_red_zone && !walk_may_switch(rule) &&
                           state->stack_switches == copy->state.stack_switches;

            return had_all ? TRUNCATED_BAD_FRAME : TRUNCATED_COPY_SHORT;
        }
        if (end != STACK_UNFINISHED && !(walk_lacks_rule(end) && leap_to_runtime(home, state)))
            return end;
        if (frames->len == ARRAY_LEN(frames->callers))
            return TRUNCATED_TOO_DEEP;
        note_frame_size(frames, rule, sp, state->registers.sp);
        frames->callers[frames->len++] = walk_frame_address(state);
    }
}

uint32_t replay_walk(const struct stack_copy *copy, struct walk_state *state,
                     struct replay_frames *frames, replay_rule_finder *find_rule, void *context)
{
    return walk_on(&(struct walk_home){.copy = copy}, state, frames, find_rule, context);
}

uint32_t replay_walk_runtime(const struct stack_copy *copy, struct walk_state *state,
                             struct replay_frames *frames, replay_rule_finder *find_rule,
                             void *context, const struct replay_runtime *runtime,
                             struct replay_progress *progress)
{
    if (!runtime || !runtime->walker)
        return replay_walk(copy, state, frames, find_rule, context);

    struct walker_memory memory = {0};
    struct walk_home home = {
        .copy = copy, .runtime = runtime, .progress = progress, .memory = &memory};

    memcpy(memory.state, progress->state, sizeof(memory.state));

    uint32_t end = walk_on(&home, state, frames, find_rule, context);

    memcpy(progress->state, memory.state, sizeof(memory.state));
    return end;
}

void replay_walk_heap(const struct stack_copy *copy, uint64_t thread_pointer,
                      const struct replay_runtime *runtime, struct replay_progress *progress)
{
    struct walker_memory memory = {0};
    struct walk_home home = {.copy = copy,
                             .runtime = runtime,
                             .progress = progress,
                             .memory = &memory,
                             .thread_pointer = thread_pointer};
    bool has_more = runtime->walker && runtime->walker->begin(&home);

    for (size_t turn = 0; has_more && turn < RUNTIME_MAX_FRAMES; turn++)
        has_more = runtime->walker->next(&home);
    progress->is_too_deep |= has_more;
    memcpy(progress->state, memory.state, sizeof(memory.state));
}

size_t stack_copy_bytes(const struct stack_copy *copy)
{
    return sizeof(*copy) + (copy->end - stack_copy_base(copy) - copy->gap.bytes);
}
