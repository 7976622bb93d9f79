#include "unwind/replay.h"

#include <string.h>

#include "base/memory.h"
#include "unwind/walk.h"

struct walk_home {
    const struct stack_copy *copy;
    bool has_left_copy;
};

static bool read_copy(struct walk_home *home, uint64_t address, void *out, size_t len)
{
    const struct stack_copy *copy = home->copy;
    uint64_t offset = address - stack_copy_base(copy);

    if (address < copy->start || address >= copy->end || copy->end - address < len) {
        home->has_left_copy = true;
        return false;
    }
    if (!(copy->present_pages >> offset / ARCH_PAGE_BYTES & 1) ||
        !(copy->present_pages >> (offset + len - 1) / ARCH_PAGE_BYTES & 1))
        return false;
    memcpy(out, copy->bytes + offset, len);
    return true;
}

INLINE bool walk_read_word(struct walk_home *home, uint64_t address, uint64_t *out)
{
    return read_copy(home, address, out, sizeof(*out));
}

INLINE bool walk_read_frame_record(struct walk_home *home, uint64_t address,
                                   struct frame_record *out)
{
    return read_copy(home, address, out, sizeof(*out));
}

INLINE uint64_t walk_entry_sp(const struct walk_home *home)
{
    return home->copy->entry_sp;
}

INLINE uint64_t walk_sampled_register(const struct walk_home *home, uint32_t number)
{
    return home->copy->sampled[number % ARCH_REGISTER_COUNT];
}

uint32_t replay_walk(const struct stack_copy *copy, struct walk_state *state,
                     struct replay_frames *frames, replay_rule_finder *find_rule, void *context)
{
    struct walk_home home = {.copy = copy};

    for (;;) {
        uint64_t leaf;
        uint64_t *frame = frames->len ? &frames->callers[frames->len - 1] : &leaf;
        uint32_t end = STACK_NEEDS_TABLE;
        const struct unwind_rule *rule = find_rule(context, walk_frame_address(state), &end);

        if (!rule)
            return end;
        end = walk_step(&home, state, rule, frame);
        if (home.has_left_copy) {
            /* Past the top of the one stack there is nothing that a true frame points to. */
            bool had_all = copy->reaches_top && !walk_may_switch(rule) &&
                           state->stack_switches == copy->state.stack_switches;

            return had_all ? TRUNCATED_BAD_FRAME : TRUNCATED_COPY_SHORT;
        }
        if (end != STACK_UNFINISHED)
            return end;
        if (frames->len == ARRAY_LEN(frames->callers))
            return TRUNCATED_TOO_DEEP;
        frames->callers[frames->len++] = walk_frame_address(state);
    }
}

size_t stack_copy_bytes(const struct stack_copy *copy)
{
    return sizeof(*copy) + (copy->end - stack_copy_base(copy));
}
