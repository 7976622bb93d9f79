/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* HotSpot's frames lie on the native stack, and all of their code is in the code cache.
 *
 * Compiled code uses the frame pointer as it likes, but saves it under its return address, and each
 * blob says how large its frame is. The interpreter and most stubs keep a frame pointer. What is
 * left is the leaf, which may be anywhere in a prologue or an epilogue; there the instructions
 * decide. */
#pragma once

#include "runtime/hotspot/anchor.h"
#include "runtime/hotspot/chunks.h"
#include "runtime/hotspot/interpreted.h"

#define WALKER_LAYOUT struct hotspot_layout
#define WALKER_NEEDS_NO_RULE
#define WALKER_KNOWS_LAST_FRAME

INLINE bool walker_begin(struct walk_home *home)
{
    const struct hotspot_layout *layout = walker_layout(home);
    uint32_t count;

    hotspot_sites_begin();
    hotspot_machine_begin(home);
    hotspot_chunks_begin(home);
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

/* `frame_bytes` is for a frame that waits for a call; 0 if it is not known. */
INLINE bool hotspot_step_compiled(struct walk_home *home, struct walk_state *state,
                                  struct runtime_frame *frame, uint64_t frame_bytes)
{
    const struct hotspot_blob *blob = hotspot_blob(home);
    struct frame_registers *registers = &state->registers;
    uint64_t address = walk_frame_address(state);

    frame->kind = state->was_interrupted ? HOTSPOT_COMPILED_LEAF : HOTSPOT_COMPILED;
    frame->check = blob->compile_id;
    if (blob->is_native)
        hotspot_note_native_frame(home, blob->frame_bytes);
    if (state->was_interrupted) {
        return address >= blob->stubs ? hotspot_leave_trampoline(home, state, frame)
                                      : hotspot_leave_compiled_leaf(home, state, frame);
    }
    /* A deoptimized frame returns to a handler, and keeps the address that it had. */
    if (address >= blob->stubs) {
        if (!frame_bytes || !walk_read_word(home, registers->sp + blob->original_pc, &address))
            return false;
        address = walk_call_site(address);
    }
    if (hotspot_holds(&blob->extent, address))
        frame->detail = address - blob->extent.start;
    /* No search: a method's frame has slots that still hold earlier calls of that method. */
    return frame_bytes && hotspot_return(home, registers, registers->sp + frame_bytes, true);
}

/* The oldest frame that a virtual thread has on the stack returns to the start of a stub, which
 * fetches the next ones from the Java heap. */
INLINE bool hotspot_is_return_barrier(struct walk_home *home, const struct walk_state *state)
{
    (void)home;
    return !state->was_interrupted &&
           WALKER_CALL(hotspot_call_before, state->registers.ip) == CALL_NONE;
}

/* All Java code is entered through this stub, which keeps the native caller's registers. */
INLINE bool hotspot_step_call_stub(struct walk_home *home, struct frame_registers *registers,
                                   struct runtime_frame *frame)
{
    frame->kind = HOTSPOT_STUB;
    frame->detail = registers->ip;
    return registers->fp - registers->sp < STUB_MAX_FRAME_BYTES &&
           walk_read_word(home, registers->fp - CALL_STUB_SAVED_EXTRA, &registers->extra) &&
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
    if (site->is_native)
        hotspot_note_native_frame(home, site->frame_bytes);
    return hotspot_return(home, &state->registers, state->registers.sp + site->frame_bytes, true);
}

INLINE bool hotspot_step_generated(struct walk_home *home, struct walk_state *state,
                                   struct runtime_frame *frame)
{
    struct hotspot_blob *blob = hotspot_blob(home);
    uint64_t address = walk_frame_address(state);
    bool was_stub = !blob->is_nmethod; /* it is still the callee's */
    uint64_t tag = 0;
    bool has_exact_sp = hotspot_has_exact_sp(state);
    struct hotspot_site *site =
        state->was_interrupted || !has_exact_sp ? 0 : hotspot_site_slot(address, &tag);

    if (site && site->tag == tag && hotspot_step_site(home, state, site, frame))
        return true;
    *frame = (struct runtime_frame){.kind = HOTSPOT_STUB};
    if (!hotspot_holds(&blob->extent, address)) {
        if (!WALKER_CALL(hotspot_find_blob, address))
            return false;
        blob->is_late = hotspot_may_be_replaced(home);
    }

    uint64_t frame_bytes = blob->frame_bytes;

    if (!has_exact_sp) {
        if (blob->is_nmethod && !hotspot_recover_sp(home, &state->registers))
            frame_bytes = 0;
    } else if (!state->was_interrupted && blob->is_nmethod && frame_bytes &&
               address < blob->stubs) {
        if (was_stub)
            frame_bytes = hotspot_waiting_frame_bytes(home, state);
        if (site && frame_bytes)
            *site = hotspot_site_in(blob, address, tag, frame_bytes);
    }
    frame->object = blob->extent.start;
    frame->check = (uint32_t)blob->extent.bytes;

    if (!blob->is_nmethod && hotspot_is_return_barrier(home, state))
        return hotspot_step_return_barrier(home, &state->registers, frame);

    bool has_caller = blob->is_nmethod ? hotspot_step_compiled(home, state, frame, frame_bytes)
                                       : hotspot_leave_stub(home, state, frame);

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
