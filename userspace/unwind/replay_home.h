/* The accessors of the walk and of a runtime's walker, over a copy of a stack. */
#pragma once

#include "runtime/walker.h"
#include "unwind/replay.h"

struct walk_home {
    const struct stack_copy *copy;
    bool has_left_copy;
    const struct replay_runtime *runtime;
    struct replay_progress *progress;
    struct walker_memory *memory;
    uint64_t thread_pointer;
    uint16_t native_depth;
};

struct replay_walker {
    bool (*begin)(struct walk_home *home);
    bool (*next)(struct walk_home *home);
    uint32_t (*step)(struct walk_home *home, struct walk_state *state,
                     const struct unwind_rule *rule);
};

/* Follows the include of a runtime's walk.h. */
#define REPLAY_WALKER(name)                                                                        \
    const struct replay_walker name = {walker_begin, walker_next, walker_step}

bool replay_read_copy(struct walk_home *home, uint64_t address, void *out, size_t len);

INLINE bool walk_read_word(struct walk_home *home, uint64_t address, uint64_t *out)
{
    return replay_read_copy(home, address, out, sizeof(*out));
}

INLINE bool walk_read_frame_record(struct walk_home *home, uint64_t address,
                                   struct frame_record *out)
{
    return replay_read_copy(home, address, out, sizeof(*out));
}

INLINE uint64_t walk_entry_sp(const struct walk_home *home)
{
    return home->copy->entry_sp;
}

INLINE uint64_t walk_sampled_register(const struct walk_home *home, uint32_t number)
{
    return home->copy->sampled[number % ARCH_REGISTER_COUNT];
}

INLINE uint32_t walk_read_code(struct walk_home *home, uint64_t address)
{
    return address == home->copy->state.registers.ip ? home->copy->code : 0;
}

INLINE uint64_t walk_signature_bits(void)
{
    return arch_signature_bits();
}

INLINE struct walker_memory *walker_memory(struct walk_home *home)
{
    return home->memory;
}

INLINE const void *walker_layout(struct walk_home *home)
{
    return home->runtime->layout;
}

/* A read that fails leaves zeros, as it does in BPF. */
INLINE bool walker_read(struct walk_home *home, uint64_t address, void *out, uint64_t size)
{
    if (home->runtime->read(home->runtime->context, address, out, size))
        return true;
    __builtin_memset(out, 0, size);
    return false;
}

INLINE uint64_t walker_thread_pointer(struct walk_home *home)
{
    return home->thread_pointer;
}

INLINE uint64_t walker_sampled_ip(struct walk_home *home)
{
    return home->copy->state.registers.ip;
}

INLINE uint64_t walker_unmap_count(struct walk_home *home)
{
    return home->progress->unmap_count;
}

INLINE bool walker_push(struct walk_home *home, struct runtime_frame frame)
{
    if (home->progress->frames.len >= RUNTIME_MAX_FRAMES) {
        home->progress->is_too_deep = true;
        return false;
    }
    frame.native_depth = home->native_depth;
    VEC_PUSH(&home->progress->frames, frame);
    return true;
}

INLINE void walker_note_broken(struct walk_home *home)
{
    home->progress->is_broken = true;
}
