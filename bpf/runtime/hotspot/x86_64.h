/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The steps that are particular to x86-64. machine.h says what each is to do. */
#pragma once

#include "runtime/hotspot/x86_64_code.h"

#define HOTSPOT_RETURN_REGISTER 0 /* rax, while the interpreter pushes the locals */
#define HOTSPOT_BCP_REGISTER 13   /* also the caller's sp on entry, and its ip on exit */
#define HOTSPOT_THREAD_REGISTER 15
#define CALL_STUB_SAVED_EXTRA X86_CALL_STUB_SAVED_RBX
#define THREAD_VALUES_OFFSET 0x310

#define SEARCH_MAX_WORDS 48

/* The stub of an nmethod's entry barrier pushes this before it makes its frame. */
#define ENTRY_BARRIER_MARK (~0ULL)

#define hotspot_machine_begin(home) (void)0
#define hotspot_has_exact_sp(state) true
#define hotspot_recover_sp(home, registers) false

/* For code that has pushed an unknown number of words. Dead slots hold old return addresses, so
 * only one whose call goes to this very blob will do. Returns the address above it, or 0. */
INLINE uint64_t hotspot_search(struct walk_home *home, uint64_t from, uint32_t *call)
{
    for (uint64_t i = 0; i < SEARCH_MAX_WORDS; i++) {
        uint64_t word;

        if (!walk_read_word(home, from + 8 * i, &word))
            return 0;
        if (!hotspot_is_code(home, word))
            continue;
        *call = (uint32_t)WALKER_CALL(hotspot_call_before, word);
        if (*call >= CALL_TO_BLOB)
            return from + 8 * i + 8;
    }
    return 0;
}

/* The return address of a frameless routine, which native code may have called too. */
INLINE bool hotspot_pop(struct walk_home *home, struct frame_registers *registers)
{
    uint64_t word;

    if (!walk_read_word(home, registers->sp, &word) || word < ARCH_PAGE_BYTES ||
        word > WALK_MAX_USER_ADDRESS)
        return false;
    registers->ip = word;
    registers->sp += 8;
    return true;
}

/* Adapters and the interpreter's entries move the return address while they rearrange arguments:
 * it is on top of the stack, or else in a register. */
INLINE bool hotspot_moved_return(struct walk_home *home, struct walk_state *state, uint64_t sp)
{
    uint64_t word;

    if (!walk_read_word(home, state->registers.sp, &word))
        return false;
    if (word == state->registers.fp && !walk_read_word(home, state->registers.sp + 8, &word))
        return false;
    if (!hotspot_is_code(home, word) &&
        !(walk_register(home, state, HOTSPOT_RETURN_REGISTER, &word) &&
          hotspot_is_code(home, word)))
        return false;
    state->registers.ip = word;
    state->registers.sp = sp;
    return true;
}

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
    return hotspot_return_from_interpreter(home, registers, caller_sp);
}

INLINE enum edge_step hotspot_leave_interpreter_edge(struct walk_home *home,
                                                     struct walk_state *state,
                                                     struct runtime_frame *frame, uint64_t live)
{
    const struct hotspot_layout *layout = walker_layout(home);
    struct frame_registers *registers = &state->registers;
    bool has_caller_sp = live - registers->sp < INTERPRETER_MAX_LOCALS_BYTES;

    if (!state->was_interrupted)
        return EDGE_STEP_NONE;
    if (hotspot_holds(&layout->method_entries, registers->ip) &&
        (has_caller_sp || registers->fp - registers->sp < layout->interpreter_bcp)) {
        frame->kind = HOTSPOT_INTERPRETED_LEAF;
        frame->object = registers->extra;
        return hotspot_edge_step(hotspot_leave_entry(home, state, live, has_caller_sp));
    }
    return hotspot_leave_exit(home, registers, live) ? EDGE_STEP_TAKEN : EDGE_STEP_NONE;
}

INLINE uint32_t hotspot_leaf_shape(struct walk_home *home, uint64_t ip, uint64_t sp)
{
    const struct hotspot_layout *layout = walker_layout(home);
    const struct hotspot_blob *blob = hotspot_blob(home);

    /* The check of the receiver's class. */
    if (ip < blob->entry && ip < blob->frame_complete)
        return SHAPE_NONE;
    if (ip - blob->entry < PROLOGUE_MAX_BYTES) {
        uint32_t shape = (uint32_t)WALKER_CALL(hotspot_prologue_shape, ip);

        if (shape != SHAPE_WHOLE)
            return shape;
    }

    uint64_t saved_sp;

    if (walk_read_word(home, sp, &saved_sp) && saved_sp - sp - 1 < INDEX_OF_MAX_STACK_BYTES &&
        WALKER_CALL(hotspot_is_in_index_of, ip))
        return SHAPE_EXTRA_WORDS + (uint32_t)(saved_sp - sp) / 8;

    uint32_t shape = (uint32_t)WALKER_CALL(hotspot_epilogue_shape, ip);

    return shape == SHAPE_WHOLE && layout->is_untried && WALKER_CALL(hotspot_follows_pop, ip)
               ? SHAPE_UNKNOWN
               : shape;
}

INLINE bool hotspot_leave_compiled_leaf(struct walk_home *home, struct walk_state *state,
                                        struct runtime_frame *frame)
{
    const struct hotspot_blob *blob = hotspot_blob(home);
    struct frame_registers *registers = &state->registers;
    uint64_t top = registers->sp + blob->frame_bytes;

    /* The intrinsics that link method handles have no frame at all. */
    uint32_t shape = blob->frame_bytes < sizeof(struct frame_record)
                         ? SHAPE_NONE
                         : hotspot_leaf_shape(home, registers->ip, registers->sp);

    if (shape == SHAPE_UNKNOWN)
        return false;
    if (shape > SHAPE_EXTRA_WORDS)
        top += 8ULL * (shape - SHAPE_EXTRA_WORDS);
    if (shape == SHAPE_NONE)
        top = registers->sp + 8;
    else if (shape == SHAPE_PUSHED_FP)
        top = registers->sp + 16;
    else if (shape != SHAPE_FP_UNSAVED)
        frame->detail = registers->ip - blob->extent.start;
    if (hotspot_return(home, registers, top, shape != SHAPE_NONE && shape != SHAPE_FP_UNSAVED))
        return true;
    /* C2's loops that compare and compress strings run with one register pushed. */
    return shape == SHAPE_WHOLE && hotspot_return(home, registers, top + 8, true);
}

INLINE uint64_t hotspot_waiting_frame_bytes(struct walk_home *home, const struct walk_state *state)
{
    return hotspot_blob(home)->frame_bytes +
           8ULL * (uint32_t)WALKER_CALL(hotspot_argument_words, state->registers.ip);
}

INLINE bool hotspot_leave_trampoline(struct walk_home *home, struct walk_state *state,
                                     struct runtime_frame *frame)
{
    const struct hotspot_blob *blob = hotspot_blob(home);
    uint64_t word;

    if (!walk_read_word(home, state->registers.sp, &word) || word < blob->extent.start ||
        word > blob->stubs)
        return false;
    *frame = (struct runtime_frame){.kind = HOTSPOT_STUB, .detail = HOTSPOT_JUMP_TO_INTERPRETER};
    return hotspot_return(home, &state->registers, state->registers.sp + 8, false);
}

INLINE bool hotspot_step_adapter(struct walk_home *home, struct walk_state *state)
{
    struct frame_registers *registers = &state->registers;
    uint64_t sp;

    if (!WALKER_CALL(hotspot_adapter_has_room, registers->ip) ||
        !walk_register(home, state, HOTSPOT_BCP_REGISTER, &sp) ||
        sp - registers->sp >= ADAPTER_MAX_ARGUMENT_BYTES) {
        if (hotspot_return(home, registers, registers->sp + 8, false))
            return true;
        sp = registers->sp;
    }
    return hotspot_moved_return(home, state, sp);
}

INLINE bool hotspot_leave_frameless(struct walk_home *home, struct frame_registers *registers,
                                    struct runtime_frame *frame)
{
    if (!hotspot_pop(home, registers))
        return false;
    if (WALKER_CALL(hotspot_call_before, registers->ip) >= CALL_TO_BLOB)
        frame->detail = *hotspot_call_target(home);
    return true;
}

/* By the frame pointer, which a stub without a frame has from some outer function. So the
 * caller has to be native or seen to call this blob, unless no interpreted frame would fit. */
INLINE bool hotspot_leave_by_fp(struct walk_home *home, struct walk_state *state,
                                struct runtime_frame *frame)
{
    struct frame_registers *registers = &state->registers;
    struct frame_record record;

    if (registers->fp - registers->sp >= STUB_MAX_FRAME_BYTES || registers->fp % 8 ||
        !walk_read_frame_record(home, registers->fp, &record))
        return false;
    if (record.return_address == ENTRY_BARRIER_MARK) {
        if (!hotspot_return(home, registers, registers->fp + sizeof(record) + 8, false))
            return false;
        registers->fp = record.caller_fp;
        return true;
    }
    if (record.return_address < ARCH_PAGE_BYTES || record.return_address > WALK_MAX_USER_ADDRESS)
        return false;
    if (hotspot_is_code(home, record.return_address)) {
        if (WALKER_CALL(hotspot_call_before, record.return_address) >= CALL_TO_BLOB)
            frame->detail = *hotspot_call_target(home);
        else if (registers->fp - registers->sp >= hotspot_layout(home)->interpreter_bcp)
            return false;
    }
    registers->ip = record.return_address;
    registers->sp = registers->fp + sizeof(record);
    registers->fp = record.caller_fp;
    return true;
}

INLINE bool hotspot_leave_known_stub(struct walk_home *home, struct walk_state *state,
                                     struct runtime_frame *frame)
{
    const struct hotspot_blob *blob = hotspot_blob(home);
    struct frame_registers *registers = &state->registers;

    if (state->was_interrupted) {
        int kind = WALKER_CALL(hotspot_stub_kind, 0);

        if (kind == STUB_ADAPTER)
            return hotspot_step_adapter(home, state);

        int shape =
            kind == STUB_OTHER ? WALKER_CALL(hotspot_stub_shape, registers->ip) : SHAPE_NONE;

        if (shape == SHAPE_PUSHED_FP)
            registers->sp += 8;
        if (shape != SHAPE_WHOLE)
            return hotspot_leave_frameless(home, registers, frame);
    } else if (blob->frame_bytes &&
               hotspot_return(home, registers, registers->sp + blob->frame_bytes, true)) {
        return true;
    }
    if (!blob->frame_bytes)
        frame->detail = registers->ip;
    return hotspot_leave_by_fp(home, state, frame);
}

INLINE bool hotspot_leave_stub(struct walk_home *home, struct walk_state *state,
                               struct runtime_frame *frame)
{
    uint32_t call = CALL_NONE;

    if (hotspot_leave_known_stub(home, state, frame))
        return true;

    uint64_t top = hotspot_search(home, state->registers.sp, &call);

    if (!top)
        return false;
    frame->detail = *hotspot_call_target(home);
    return hotspot_return(home, &state->registers, top,
                          call == CALL_TO_FRAME_RECORD && top > state->registers.sp + 8);
}
