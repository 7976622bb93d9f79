/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Finds the top of an Erlang process's stack on arm64.
 *
 * Generated code keeps that stack's pointer in x20. C code that may collect garbage finds it in the
 * process too, and then the JIT loads it back after the call. Other C code saves x20 where it
 * likes, and unwind rules tell only of x19. But compilers save the two side by side, so the value
 * is either still in x20 or next to a saved x19. It counts if it is the only one among those that
 * points into the process's block. */
#pragma once

#include "runtime/beam/state.h"

#define BEAM_LOOKAHEAD_INSTRUCTIONS 6
#define BEAM_BR_X14 0xd61f01c0

/* Shared code is too far for a branch, so a module loads its address into x14 and jumps there. */
INLINE bool beam_is_in_veneer(const uint32_t *instructions)
{
    for (int i = 0; i < BEAM_LOOKAHEAD_INSTRUCTIONS; i++) {
        bool is_literal_load = (instructions[i] & 0xff00001f) == 0x5800000e;
        bool is_wide_move = (instructions[i] & 0xdf80001f) == 0xd280000e;

        if (!is_literal_load && !is_wide_move)
            return instructions[i] == BEAM_BR_X14;
    }
    return false;
}

INLINE bool beam_reloads_sp(const uint32_t *instructions, uint64_t offset)
{
    uint32_t slot = (uint32_t)offset / sizeof(uint64_t);
    uint32_t alone = 0xf94002b4 | slot << 10;           /* ldr x20, [x21, #offset] */
    uint32_t with_heap = 0xa94052b7 | (slot - 1) << 15; /* ldp x23, x20, [x21, #offset - 8] */

    for (int i = 0; i < BEAM_LOOKAHEAD_INSTRUCTIONS; i++) {
        if (instructions[i] == alone || instructions[i] == with_heap)
            return true;
        if (instructions[i] >> 24 == 0xd6) /* br, blr, ret */
            break;
    }
    return false;
}

enum beam_code_kind {
    BEAM_CODE_OTHER,
    BEAM_CODE_VENEER,
    BEAM_CODE_RELOADS_SP
};

WALKER_ROUTINE(beam_look_ahead, uint64_t ip)
{
    WALKER_ENTER(BEAM_CODE_OTHER);

    uint32_t *instructions = beam_work(home)->code.instructions;

    __builtin_memset(instructions, 0, BEAM_LOOKAHEAD_INSTRUCTIONS * sizeof(*instructions));
    beam_read_code(home, ip, BEAM_LOOKAHEAD_INSTRUCTIONS * sizeof(*instructions));
    if (beam_is_in_veneer(instructions))
        return BEAM_CODE_VENEER;
    return beam_reloads_sp(instructions, beam_layout(home)->process_sp) ? BEAM_CODE_RELOADS_SP
                                                                        : BEAM_CODE_OTHER;
}

INLINE void beam_note_kept_sp(struct beam_state *state, uint64_t value)
{
    if (value % sizeof(uint64_t) || !beam_range_holds(&state->heap, value))
        return;
    state->has_rivals |= state->kept_sp && state->kept_sp != value;
    state->kept_sp = value;
}

WALKER_ROUTINE(beam_note_saved_word, uint64_t address)
{
    WALKER_ENTER(false);

    uint64_t value;

    if (walk_read_word(home, address, &value))
        beam_note_kept_sp(beam_state(home), value);
    return true;
}

INLINE void beam_watch_native_frame(struct walk_home *home, const struct walk_state *frame,
                                    const struct unwind_rule *rule)
{
    if (frame->was_interrupted)
        beam_note_kept_sp(beam_state(home), walk_sampled_register(home, BEAM_STACK_REGISTER));
    if (rule->kind != RULE_OFFSET || RULE_SAVED_HOW(rule, SAVED_EXTRA) != SAVED_AT_CFA)
        return;

    uint64_t base = rule->base == ARCH_FP_REGISTER ? frame->registers.fp : frame->registers.sp;
    uint64_t slot = base + (uint64_t)((int64_t)rule->cfa_offset + rule->saved[SAVED_EXTRA]);

    /* gcc puts x20 above x19, and clang below. */
    WALKER_CALL(beam_note_saved_word, slot + sizeof(uint64_t));
    WALKER_CALL(beam_note_saved_word, slot - sizeof(uint64_t));
}

/* Fills `work->top` from `work->frame`, which is the JIT's or else one that it has called. */
WALKER_ROUTINE(beam_find_top, uint64_t is_callee)
{
    WALKER_ENTER(BEAM_NOT_FOUND);

    const struct walk_state *frame = &beam_work(home)->frame;
    const struct beam_layout *layout = beam_layout(home);
    const struct beam_state *state = beam_state(home);
    struct beam_top *top = &beam_work(home)->top;
    int code = WALKER_CALL(beam_look_ahead, frame->registers.ip);

    walker_opaque(is_callee);
    *top = (struct beam_top){frame->registers.ip, .was_interrupted = frame->was_interrupted};
    top->is_shared = beam_range_holds(&layout->shared, top->ip) ||
                     (top->was_interrupted && code == BEAM_CODE_VENEER);
    if (top->was_interrupted) {
        if (frame->all_registers != REGISTERS_SAMPLED)
            return BEAM_NOT_FOUND;
        top->link = walk_sampled_register(home, ARCH_LINK_REGISTER);
        top->sp = walk_sampled_register(home, BEAM_STACK_REGISTER);
    } else if (!state->has_rivals) {
        top->sp = state->kept_sp;
    }
    /* Shared code that calls on has pushed a frame record. */
    if (top->is_shared && frame->registers.sp != state->registers)
        top->link = beam_read_word(home, state->registers - sizeof(uint64_t));

    bool is_kept = beam_range_holds(&state->heap, top->sp);

    if ((top->was_interrupted && is_kept) || code != BEAM_CODE_RELOADS_SP)
        return is_kept ? BEAM_FOUND : BEAM_NOT_FOUND;
    top->sp = state->saved_sp;
    top->is_clean = true;
    return BEAM_FOUND;
}

/* No register tells the JIT's frame from a small C function's, and only a walk finds its call. */
#define beam_is_on_jit_stack(state, sp) false
#define beam_can_read_from_callee(state, sp) false
