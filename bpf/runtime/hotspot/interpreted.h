/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Frames of the template interpreter, which always keeps a frame pointer. */
#pragma once

#include "runtime/hotspot/machine.h"

#define METHOD_MAX_BYTECODES 65536

INLINE bool hotspot_step_interpreted(struct walk_home *home, struct walk_state *state,
                                     struct runtime_frame *frame)
{
    const struct hotspot_layout *layout = walker_layout(home);
    struct frame_registers *registers = &state->registers;
    uint64_t fp = registers->fp;
    uint64_t live = 0;
    uint64_t word;

    frame->kind = HOTSPOT_INTERPRETER;
    frame->check = hotspot_state(home)->unload_check;
    if (state->was_interrupted && !walk_register(home, state, HOTSPOT_BCP_REGISTER, &live))
        return false;

    enum edge_step edge = hotspot_leave_interpreter_edge(home, state, frame, live);

    if (edge != EDGE_STEP_NONE)
        return edge == EDGE_STEP_TAKEN;
    if (fp - registers->sp >= HOTSPOT_MAX_FRAME_BYTES || fp % 8 ||
        !walk_read_word(home, fp - layout->interpreter_bcp, &frame->detail) ||
        !walk_read_word(home, fp - INTERPRETER_METHOD, &frame->object))
        return false;
    if (!walk_read_word(home, fp - INTERPRETER_CALLER_SP, &word) ||
        !hotspot_return_from_interpreter(home, registers, word))
        return false;
    frame->kind = HOTSPOT_INTERPRETED;
    /* The slot is written only before a call. */
    if (live - frame->detail + METHOD_MAX_BYTECODES < 2ULL * METHOD_MAX_BYTECODES && live) {
        frame->kind = HOTSPOT_INTERPRETED_LEAF;
        frame->detail = live;
    }
    return true;
}
