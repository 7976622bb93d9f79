/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* HotSpot's frames lie on the native stack, and all of their code is in the code cache.
 *
 * Compiled code uses rbp as it likes, but saves it under its return address, and each blob says how
 * large its frame is. The interpreter and most stubs keep a frame pointer. What is left is the
 * leaf, which may be anywhere in a prologue or an epilogue; there the instructions decide. */
#pragma once

#include "runtime/hotspot/anchor.h"
#include "runtime/hotspot/interpreted.h"
#include "runtime/hotspot/sites.h"

#define WALKER_LAYOUT struct hotspot_layout
#define WALKER_NEEDS_NO_RULE
#define WALKER_KNOWS_LAST_FRAME

#define STUB_MAX_FRAME_BYTES 4096
#define ADAPTER_MAX_ARGUMENT_BYTES 2048

/* The stub of an nmethod's entry barrier pushes this before it makes its frame. */
#define ENTRY_BARRIER_MARK (~0ULL)

INLINE bool walker_begin(struct walk_home *home)
{
    const struct hotspot_layout *layout = walker_layout(home);
    uint32_t count;

    hotspot_sites_begin();
    if (layout->unloadings && walker_read(home, layout->unloadings, &count, sizeof(count)))
        hotspot_state(home)->unload_check = hotspot_unload_check(count);
    hotspot_code_begin(home);
    return false;
}

INLINE bool walker_next(struct walk_home *home)
{
    (void)home;
    return false;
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

/* After its code an nmethod has the jumps that lead its own calls to the interpreter. Its handlers
 * are there too, and have no such return address. */
INLINE bool hotspot_step_trampoline(struct walk_home *home, struct frame_registers *registers,
                                    struct runtime_frame *frame)
{
    const struct hotspot_blob *blob = hotspot_blob(home);
    uint64_t word;

    if (!walk_read_word(home, registers->sp, &word) || word < blob->extent.start ||
        word > blob->stubs) {
        frame->kind = HOTSPOT_COMPILED_LEAF;
        frame->check = blob->compile_id;
        return false;
    }
    *frame = (struct runtime_frame){.kind = HOTSPOT_STUB};
    return hotspot_return(home, registers, registers->sp + 8, false);
}

INLINE bool hotspot_step_compiled(struct walk_home *home, struct walk_state *state,
                                  struct runtime_frame *frame, uint64_t frame_bytes)
{
    const struct hotspot_blob *blob = hotspot_blob(home);
    struct frame_registers *registers = &state->registers;
    uint64_t address = walk_frame_address(state);
    uint64_t top = registers->sp + frame_bytes;
    uint32_t shape = SHAPE_WHOLE;

    if (state->was_interrupted) {
        /* The intrinsics that link method handles have no frame at all. */
        shape = blob->frame_bytes < sizeof(struct frame_record)
                    ? SHAPE_NONE
                    : hotspot_leaf_shape(home, address, registers->sp);
    } else if (address >= blob->stubs) {
        /* A deoptimized frame returns to a handler, and keeps the address that it had. */
        if (!walk_read_word(home, registers->sp + blob->original_pc, &address))
            return false;
        address = walk_call_site(address);
    }
    frame->kind = state->was_interrupted ? HOTSPOT_COMPILED_LEAF : HOTSPOT_COMPILED;
    frame->check = blob->compile_id;
    if (shape == SHAPE_UNKNOWN)
        return false;
    if (shape > SHAPE_EXTRA_WORDS)
        top += 8ULL * (shape - SHAPE_EXTRA_WORDS);
    if (shape == SHAPE_NONE)
        top = registers->sp + 8;
    else if (shape == SHAPE_PUSHED_FP)
        top = registers->sp + 16;
    else if (shape != SHAPE_FP_UNSAVED && hotspot_holds(&blob->extent, address))
        frame->detail = address - blob->extent.start;
    if (top <= registers->sp)
        return false;
    if (hotspot_return(home, registers, top, shape != SHAPE_NONE && shape != SHAPE_FP_UNSAVED))
        return true;
    /* C2's loops that compare and compress strings run with one register pushed. */
    return state->was_interrupted && shape == SHAPE_WHOLE &&
           hotspot_return(home, registers, top + 8, true);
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
INLINE bool hotspot_leave_stub(struct walk_home *home, struct walk_state *state,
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

INLINE bool hotspot_step_stub(struct walk_home *home, struct walk_state *state,
                              struct runtime_frame *frame)
{
    const struct hotspot_blob *blob = hotspot_blob(home);
    struct frame_registers *registers = &state->registers;

    if (state->was_interrupted) {
        int kind = WALKER_CALL(hotspot_stub_kind, registers->ip);

        if (kind == STUB_ADAPTER)
            return hotspot_step_adapter(home, state);
        if (kind == STUB_FRAMELESS)
            return hotspot_leave_frameless(home, registers, frame);
        if (kind == STUB_PUSHED_FP) {
            registers->sp += 8;
            return hotspot_leave_frameless(home, registers, frame);
        }
    } else if (blob->frame_bytes &&
               hotspot_return(home, registers, registers->sp + blob->frame_bytes, true)) {
        return true;
    }
    if (!blob->frame_bytes)
        frame->detail = registers->ip;
    return hotspot_leave_stub(home, state, frame);
}

INLINE bool hotspot_step_blob(struct walk_home *home, struct walk_state *state,
                              struct runtime_frame *frame, uint64_t frame_bytes)
{
    const struct hotspot_blob *blob = hotspot_blob(home);
    uint32_t call = CALL_NONE;

    /* No search here: a method's frame has slots that still hold earlier calls of that method. */
    if (blob->is_nmethod) {
        return state->was_interrupted && state->registers.ip >= blob->stubs
                   ? hotspot_step_trampoline(home, &state->registers, frame)
                   : hotspot_step_compiled(home, state, frame, frame_bytes);
    }
    if (hotspot_step_stub(home, state, frame))
        return true;

    uint64_t top = hotspot_search(home, state->registers.sp, &call);

    if (!top)
        return false;
    frame->detail = *hotspot_call_target(home);
    return hotspot_return(home, &state->registers, top,
                          call == CALL_TO_FRAME_RECORD && top > state->registers.sp + 8);
}

/* The oldest frame that a virtual thread has on the stack returns to the start of a stub, which
 * fetches the next ones from the Java heap. */
INLINE bool hotspot_is_return_barrier(struct walk_home *home, const struct walk_state *state)
{
    return !state->was_interrupted && !hotspot_blob(home)->is_nmethod &&
           WALKER_CALL(hotspot_call_before, state->registers.ip) == CALL_NONE;
}

/* All Java code is entered through this stub, which keeps the native caller's registers. */
INLINE bool hotspot_step_call_stub(struct walk_home *home, struct frame_registers *registers,
                                   struct runtime_frame *frame)
{
    frame->kind = HOTSPOT_STUB;
    frame->detail = registers->ip;
    return registers->fp - registers->sp < STUB_MAX_FRAME_BYTES &&
           walk_read_word(home, registers->fp - CALL_STUB_SAVED_RBX, &registers->extra) &&
           walk_frame_pointer_step(home, registers, false) == STACK_UNFINISHED;
}

/* The usual frame: a compiled method in the middle of a call. */
INLINE bool hotspot_step_site(struct walk_home *home, struct walk_state *state,
                              const struct hotspot_site *site, struct runtime_frame *frame)
{
    frame->kind = HOTSPOT_COMPILED;
    frame->object = walk_frame_address(state) - site->offset;
    frame->detail = site->offset;
    frame->check = site->compile_id;
    return hotspot_return(home, &state->registers, state->registers.sp + site->frame_bytes, true);
}

INLINE bool hotspot_step_generated(struct walk_home *home, struct walk_state *state,
                                   struct runtime_frame *frame)
{
    struct hotspot_blob *blob = hotspot_blob(home);
    uint64_t address = walk_frame_address(state);
    bool was_stub = !blob->is_nmethod; /* it is still the callee's */
    uint64_t tag = 0;
    struct hotspot_site *site = state->was_interrupted ? 0 : hotspot_site_slot(address, &tag);

    if (site && site->tag == tag && hotspot_step_site(home, state, site, frame))
        return true;
    *frame = (struct runtime_frame){.kind = HOTSPOT_STUB};
    if (!hotspot_holds(&blob->extent, address)) {
        if (!WALKER_CALL(hotspot_find_blob, address))
            return false;
        blob->is_late = hotspot_may_be_replaced(home);
    }

    uint64_t frame_bytes = blob->frame_bytes;

    if (!state->was_interrupted && blob->is_nmethod && frame_bytes && address < blob->stubs) {
        if (was_stub)
            frame_bytes +=
                8ULL * (uint32_t)WALKER_CALL(hotspot_argument_words, state->registers.ip);
        if (site)
            *site = (struct hotspot_site){tag, (uint32_t)(address - blob->extent.start),
                                          blob->compile_id, frame_bytes};
    }
    frame->object = blob->extent.start;
    frame->check = (uint32_t)blob->extent.bytes;

    bool has_caller = !hotspot_is_return_barrier(home, state) &&
                      hotspot_step_blob(home, state, frame, frame_bytes);

    if (blob->is_late)
        frame->kind |= HOTSPOT_LOOKED_UP_LATE;
    return has_caller;
}

INLINE uint32_t walker_step(struct walk_home *home, struct walk_state *state,
                            const struct unwind_rule *rule)
{
    const struct hotspot_layout *layout = walker_layout(home);
    struct runtime_frame frame = {0};
    uint64_t address = walk_frame_address(state);
    bool has_caller;

    (void)rule;
    if (!hotspot_holds(&layout->code_cache, address))
        return WALKER_STEP_NATIVE;
    if (hotspot_holds(&layout->interpreter, address))
        has_caller = hotspot_step_interpreted(home, state, &frame);
    else if (state->registers.ip == layout->call_stub_return)
        has_caller = hotspot_step_call_stub(home, &state->registers, &frame);
    else
        has_caller = hotspot_step_generated(home, state, &frame);
    if (frame.kind == HOTSPOT_INTERPRETER)
        frame = (struct runtime_frame){.kind = HOTSPOT_INTERPRETER};
    frame.flags = RUNTIME_FRAME_REPLACES;
    if (!walker_push(home, frame))
        return TRUNCATED_TOO_DEEP;
    if (!has_caller)
        return TRUNCATED_BAD_FRAME;
    state->all_registers = REGISTERS_LOST;
    state->was_interrupted = false;
    state->fp_is_trusted = false;
    return STACK_UNFINISHED;
}
