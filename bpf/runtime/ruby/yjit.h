/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Steps out of YJIT's code. It has one native frame for each entry from the engine, however many
 * Ruby methods call one another inside. The entry saves three registers.
 *
 * On arm64 it makes a frame record first. On x86-64 it does so only with --yjit-perf, and a few
 * instructions and the stubs that call the compiler push more. */
#pragma once

#include "runtime/ruby/context.h"

#define YJIT_SAVED_BYTES (3 * sizeof(uint64_t)) /* the last is ARCH_EXTRA_REGISTER */
#define YJIT_MAX_FRAME_BYTES 128
#define YJIT_STACK_ALIGNMENT 16

INLINE bool ruby_engine_holds(struct walk_home *home, uint64_t address)
{
    const struct ruby_layout *layout = walker_layout(home);

    return address - layout->engine_start < layout->engine_bytes;
}

INLINE uint32_t yjit_return(struct walk_state *state, uint64_t return_address, uint64_t sp)
{
    state->registers.ip = return_address;
    state->registers.sp = sp;
    state->all_registers = REGISTERS_LOST;
    state->was_interrupted = false;
    return STACK_UNFINISHED;
}

/* Before the record is made and after it is given up, the frame pointer would skip the caller. */
INLINE uint32_t yjit_step_by_link(struct walk_home *home, struct walk_state *state)
{
    struct frame_record record;
    uint64_t link;

    if (!walk_register(home, state, ARCH_LINK_REGISTER, &link) || !ruby_engine_holds(home, link) ||
        !walk_read_frame_record(home, state->registers.fp, &record) ||
        record.return_address == link)
        return WALKER_STEP_NATIVE;
    state->fp_is_trusted = true; /* the record may be on the stack already */
    return yjit_return(state, link, state->registers.sp);
}

/* Whether the stack has, at `slot`, the end of one of the engine's calls through a pointer:
 * `ff /2` with a register, or with a register and a displacement of one byte or four. */
WALKER_ROUTINE(yjit_is_return_slot, uint64_t slot)
{
    WALKER_ENTER(false);

    uint64_t address;

    if (!walk_read_word(home, slot, &address) || !ruby_engine_holds(home, address))
        return false;

    uint64_t code = ruby_word(home, address - sizeof(code));

    return (code >> 48 & 0xf8ff) == 0xd0ff || (code >> 40 & 0xf8ff) == 0x50ff ||
           (code >> 16 & 0xf8ff) == 0x90ff;
}

/* The ABI aligns the stack at each call, so every second word may be the return address. */
INLINE uint32_t yjit_step_by_search(struct walk_home *home, struct walk_state *state)
{
    uint64_t sp = state->registers.sp;
    uint64_t slot = sp | sizeof(uint64_t);
    uint64_t return_address;
    uint64_t searched = 0;

    for (; !WALKER_CALL(yjit_is_return_slot, slot); slot += YJIT_STACK_ALIGNMENT) {
        searched += YJIT_STACK_ALIGNMENT;
        if (searched >= YJIT_MAX_FRAME_BYTES)
            return WALKER_STEP_NATIVE;
    }
    /* A frame pointer into the frame is the frame's own. */
    if (state->registers.fp - sp < slot - sp || !walk_read_word(home, slot, &return_address))
        return WALKER_STEP_NATIVE;
    if (slot - sp >= YJIT_SAVED_BYTES)
        walk_read_word(home, slot - YJIT_SAVED_BYTES, &state->registers.extra);
    state->fp_is_trusted = false;
    return yjit_return(state, return_address, slot + sizeof(uint64_t));
}

/* ZJIT makes a frame record for each method, which returns to more of its code. Such a frame must
 * not be searched: the slots that it has not written yet hold return addresses of earlier calls. A
 * process has only one of the two compilers, and only YJIT leaves a sign in the control frames. */
INLINE bool ruby_is_zjit_frame(struct walk_home *home, const struct walk_state *state)
{
    uint64_t fp = state->registers.fp;
    uint64_t return_address;

    return !ruby_walk(home)->has_yjit_frame && fp - state->registers.sp < WALK_MAX_FRAME_BYTES &&
           walk_read_word(home, fp + sizeof(uint64_t), &return_address) &&
           !ruby_engine_holds(home, return_address);
}

/* For a frame with RULE_NONE. */
INLINE uint32_t yjit_step(struct walk_home *home, struct walk_state *state)
{
    if (ruby_engine_holds(home, state->registers.ip))
        return WALKER_STEP_NATIVE;
    if (ARCH_HAS_LINK_REGISTER)
        return yjit_step_by_link(home, state);
    return ruby_is_zjit_frame(home, state) ? WALKER_STEP_NATIVE : yjit_step_by_search(home, state);
}
