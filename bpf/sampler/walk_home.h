/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The BPF home of the walk: its working memory and its accessors. */
#pragma once

#include "sampler/window.h"
#include "unwind/walk.h"

#ifdef WALKER_HEADER
#include "runtime/walker.h"

struct runtime_walk {
    struct frame_registers last_frame;
    uint64_t seed; /* stands for the process and the epoch */
    uint64_t hash;
    uint64_t frame_count;
    uint64_t unmap_count;
    uint8_t is_walking; /* the walker knows the process; otherwise the rest is stale */
    uint8_t is_broken;
    uint8_t is_too_deep;

    /* No constant: clang 14 describes a static one in BTF that the kernel refuses. */
    struct unwind_rule unknown_rule;

    uint64_t layout[RUNTIME_LAYOUT_WORDS];
    struct walker_memory memory;
};
#endif

#define USER_MAX_CALLERS (USER_MAX_FRAMES - 1)

struct walk_home {
    struct walk_state state;
    uint64_t entry_sp;
    uint64_t caller_count;
    uint64_t cache_salt; /* stands for the process and its layout */
    uint64_t layout_ns;
    struct stack_gap gap; /* for a copy */
    uint32_t pid;
    uint32_t code;
    uint64_t took_edge_step;
    uint64_t sampled[ARCH_REGISTER_COUNT];
    struct window window;
#ifdef WALKER_HEADER
    struct runtime_walk runtime;
#endif
    struct chain_record record;
    uint64_t callers[USER_MAX_FRAMES]; /* right behind `record`, to be sent with it */
};

PER_CPU_VALUE(walk_homes, struct walk_home);

__attribute__((noinline)) int window_refill(uint64_t address, uint64_t size)
{
    struct walk_home *home = array_at(&walk_homes, 0);

    return home && window_fill(&home->window, address, size);
}

INLINE bool walk_read_word(struct walk_home *home, uint64_t address, uint64_t *out)
{
    const uint64_t *word = window_view(&home->window, address, sizeof(*out));

    if (!word)
        return false;
    *out = *word;
    return true;
}

INLINE bool walk_read_frame_record(struct walk_home *home, uint64_t address,
                                   struct frame_record *out)
{
    const uint64_t *words = window_view(&home->window, address, sizeof(*out));

    if (!words)
        return false;
    *out = *(const struct frame_record *)words;
    return true;
}

INLINE uint64_t walk_entry_sp(const struct walk_home *home)
{
    return home->entry_sp;
}

INLINE uint64_t walk_sampled_register(const struct walk_home *home, uint32_t number)
{
    uint64_t index = number;

    OPAQUE(index);
    return home->sampled[index % ARCH_REGISTER_COUNT];
}

INLINE uint32_t walk_read_code(struct walk_home *home, uint64_t address)
{
    bpf_probe_read_user(&home->code, sizeof(home->code), (const void *)address);
    return home->code;
}

INLINE uint64_t walk_signature_bits(void)
{
    return settings.signature_bits;
}

INLINE void walk_state_begin(struct walk_state *state, uint64_t sampled[ARCH_REGISTER_COUNT],
                             const struct arch_registers *user_registers)
{
    arch_number_registers(sampled, user_registers);
    *state = walk_state_at(arch_ip(user_registers), sampled);
}

INLINE void walk_home_begin(struct walk_home *home, const struct arch_registers *user_registers)
{
    walk_state_begin(&home->state, home->sampled, user_registers);
    home->window.len = 0;
    home->caller_count = home->took_edge_step = 0;
}

/* For the frame to which a step by `rule` has led. */
INLINE int add_caller(struct walk_home *home, const struct unwind_rule *rule)
{
    uint64_t address = walk_frame_address(&home->state);
    uint64_t count = home->caller_count;

    OPAQUE(count);
    if (count >= USER_MAX_CALLERS)
        return TRUNCATED_TOO_DEEP;
    home->callers[count] = address;
    home->caller_count = count + 1;
    /* The kind of rule tells a trampoline's address that was set right from one that was not. */
    home->record.hash = hash_mix(home->record.hash, address ^ (uint64_t)rule->kind << 56);
    return STACK_UNFINISHED;
}

/* At its first instruction a function has no frame yet, whatever tables it has or lacks. */
INLINE void walk_out_of_entry(struct walk_home *home)
{
    struct frame_registers *registers = &home->state.registers;
    uint64_t return_address;

    if (ARCH_HAS_LINK_REGISTER)
        return_address = walk_unsigned(walk_sampled_register(home, ARCH_LINK_REGISTER));
    else if (!walk_read_word(home, registers->sp, &return_address))
        return;
    if (registers->sp == home->entry_sp || return_address < ARCH_PAGE_BYTES ||
        return_address > WALK_MAX_USER_ADDRESS)
        return;
    registers->ip = return_address;
    registers->sp += ARCH_CALL_PUSHES_BYTES;
    home->state.was_interrupted = false;
    home->callers[0] = walk_call_site(return_address);
    home->caller_count = 1;
    home->record.hash = hash_mix(home->record.hash, return_address);
}
