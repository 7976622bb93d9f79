/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Finds the top of an Erlang process's stack on x86-64.
 *
 * Generated code runs on that stack. To call C it moves to the thread's own, at the start of the
 * register file, and leaves the Erlang stack pointer either in rbp or in the process. The other
 * place then holds an old value, and only the instruction that moves back tells which is which. */
#pragma once

#include "runtime/beam/state.h"

#define WALKER_STEPS_RARELY
#define WALKER_KNOWS_LAST_FRAME

#define BEAM_MOV_RSP_RBP 0x4889ec
#define BEAM_MOV_RSP_FROM_PROCESS 0x498b65 /* the offset follows */
#define BEAM_BYTES_PER_CALL 32

enum beam_way_back {
    BEAM_BACK_UNKNOWN,
    BEAM_BACK_BY_RBP,
    BEAM_BACK_BY_PROCESS
};

WALKER_ROUTINE(beam_search_way_back, uint64_t first)
{
    WALKER_ENTER(BEAM_BACK_UNKNOWN);

    const struct beam_work *work = beam_work(home);
    uint64_t by_process = BEAM_MOV_RSP_FROM_PROCESS << 8 | beam_layout(home)->process_sp;
    uint64_t recent = 0;

    /* The calls overlap by an instruction. */
    for (uint64_t step = 0; step < BEAM_BYTES_PER_CALL + 3; step++) {
        uint64_t at = walker_opaque(first + step);

        if (at >= work->code_bytes)
            break;
        recent = (recent << 8 | work->code.bytes[at % BEAM_CODE_BYTES]) & 0xffffffff;
        if (recent == by_process)
            return BEAM_BACK_BY_PROCESS;
        if ((recent & 0xffffff) == BEAM_MOV_RSP_RBP)
            return BEAM_BACK_BY_RBP;
    }
    return BEAM_BACK_UNKNOWN;
}

INLINE int beam_way_back(struct walk_home *home, uint64_t ip)
{
    int way = BEAM_BACK_UNKNOWN;

    beam_read_code(home, ip, BEAM_CODE_BYTES);
    for (uint64_t first = 0; first < BEAM_CODE_BYTES && !way; first += BEAM_BYTES_PER_CALL)
        way = WALKER_CALL(beam_search_way_back, first);
    return way;
}

/* A module reaches shared code through a table of jumps behind its last function. */
INLINE bool beam_is_in_veneer(struct walk_home *home, uint64_t ip)
{
    uint16_t opcode;

    return walker_read(home, ip, &opcode, sizeof(opcode)) && (opcode == 0xe940 || opcode == 0x25ff);
}

/* The return address of the call of C code that is under way. */
INLINE uint64_t beam_native_call_site(struct walk_home *home)
{
    return beam_read_word(home, beam_state(home)->registers - sizeof(uint64_t));
}

/* Fills `work->top` from `work->frame`, which is the JIT's or else one that it has called. */
WALKER_ROUTINE(beam_find_top, uint64_t is_callee)
{
    WALKER_ENTER(BEAM_NOT_FOUND);

    const struct walk_state *frame = &beam_work(home)->frame;
    const struct beam_layout *layout = beam_layout(home);
    const struct beam_state *state = beam_state(home);
    struct beam_top *top = &beam_work(home)->top;
    uint64_t sp = frame->registers.sp;

    *top = (struct beam_top){frame->registers.ip, sp, .was_interrupted = frame->was_interrupted};
    if (beam_range_holds(&state->heap, sp)) {
        top->is_shared =
            beam_range_holds(&layout->shared, top->ip) || beam_is_in_veneer(home, top->ip);
        return BEAM_FOUND;
    }
    if (sp != state->registers) {
        top->ip = beam_native_call_site(home);
        top->was_interrupted = false;
    }
    top->is_shared = beam_range_holds(&layout->shared, top->ip);
    if (beam_range_holds(&layout->loop, top->ip))
        return BEAM_NOT_FOUND;

    int way = beam_way_back(home, top->ip);

    if (way == BEAM_BACK_BY_PROCESS) {
        top->sp = state->saved_sp;
        top->is_clean = !layout->has_frame_pointers;
        return BEAM_FOUND;
    }
    if (way != BEAM_BACK_BY_RBP)
        return BEAM_NOT_FOUND;
    if (is_callee)
        return BEAM_NEEDS_WALK;
    top->sp = frame->registers.fp;
    return beam_range_holds(&state->heap, top->sp) ? BEAM_FOUND : BEAM_NOT_FOUND;
}

/* Whether the sampled frame is the JIT's, and whether it is one that the JIT has called. */
INLINE bool beam_is_on_jit_stack(const struct beam_state *state, uint64_t sp)
{
    return sp == state->registers || beam_range_holds(&state->heap, sp);
}

INLINE bool beam_can_read_from_callee(const struct beam_state *state, uint64_t sp)
{
    return state->registers - sp < STACK_MAX_BYTES;
}

INLINE void beam_watch_native_frame(struct walk_home *home, const struct walk_state *frame,
                                    const struct unwind_rule *rule)
{
    (void)home, (void)frame, (void)rule;
}

INLINE bool walker_find_last_frame(struct walk_home *home, struct frame_registers *out)
{
    uint64_t registers = beam_state(home)->registers;

    if (!registers)
        return false;
    *out = (struct frame_registers){.ip = beam_native_call_site(home),
                                    .sp = registers,
                                    .extra = registers + beam_layout(home)->register_bias};
    return true;
}
