/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Frames of the template interpreter, which always keeps a frame pointer. */
#pragma once

#include "runtime/hotspot/caller.h"

#define METHOD_MAX_BYTECODES 65536

/* A method has at most 65,535 locals, and its caller's stack pointer is just above them. */
#define INTERPRETER_MAX_LOCALS_BYTES (1 << 19)

/* The interpreter has taken its frame down, and rbp is the caller's. That matters only for a
 * compiled caller: an interpreted one can be walked from rbp as it is. */
INLINE bool hotspot_leave_exit(struct walk_home *home, struct frame_registers *registers,
                               uint64_t bcp)
{
    const struct hotspot_layout *layout = walker_layout(home);
    uint64_t ip = bcp;

    if (registers->ip < layout->method_entries.start + layout->method_entries.bytes ||
        registers->extra - registers->sp >= INTERPRETER_MAX_LOCALS_BYTES)
        return false;
    if (!hotspot_is_code(home, ip) && !walk_read_word(home, registers->sp, &ip))
        return false;
    if (!hotspot_is_code(home, ip) || hotspot_holds(&layout->interpreter, ip))
        return false;
    registers->ip = ip;
    registers->sp = registers->extra;
    return true;
}

/* Before the frame is complete, the method is in rbx. */
INLINE bool hotspot_leave_entry(struct walk_home *home, struct walk_state *state,
                                uint64_t caller_sp, bool has_caller_sp)
{
    struct frame_registers *registers = &state->registers;

    if (has_caller_sp && (registers->fp < registers->sp || registers->fp >= caller_sp))
        return hotspot_moved_return(home, state, caller_sp);
    if (!has_caller_sp && !walk_read_word(home, registers->fp - INTERPRETER_CALLER_SP, &caller_sp))
        return false;
    if (caller_sp - registers->fp >= INTERPRETER_MAX_LOCALS_BYTES ||
        !hotspot_return(home, registers, registers->fp + sizeof(struct frame_record), true))
        return false;
    registers->sp = caller_sp;
    return true;
}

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
    if (state->was_interrupted && walk_register(home, state, HOTSPOT_BCP_REGISTER, &live)) {
        bool has_caller_sp = live - registers->sp < INTERPRETER_MAX_LOCALS_BYTES;

        if (hotspot_holds(&layout->method_entries, registers->ip) &&
            (has_caller_sp || fp - registers->sp < layout->interpreter_bcp)) {
            frame->kind = HOTSPOT_INTERPRETED_LEAF;
            frame->object = registers->extra;
            return hotspot_leave_entry(home, state, live, has_caller_sp);
        }
        if (hotspot_leave_exit(home, registers, live))
            return true;
    }
    if (fp - registers->sp >= HOTSPOT_MAX_FRAME_BYTES || fp % 8 ||
        !walk_read_word(home, fp - layout->interpreter_bcp, &frame->detail) ||
        !walk_read_word(home, fp - INTERPRETER_METHOD, &frame->object))
        return false;
    if (!walk_read_word(home, fp - INTERPRETER_CALLER_SP, &word) ||
        word - fp - 1 >= INTERPRETER_MAX_LOCALS_BYTES ||
        !hotspot_return(home, registers, fp + sizeof(struct frame_record), true))
        return false;
    registers->sp = word;
    frame->kind = HOTSPOT_INTERPRETED;
    /* The slot is written only before a call. */
    if (live - frame->detail + METHOD_MAX_BYTECODES < 2ULL * METHOD_MAX_BYTECODES && live) {
        frame->kind = HOTSPOT_INTERPRETED_LEAF;
        frame->detail = live;
    }
    return true;
}
