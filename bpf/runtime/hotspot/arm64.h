/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The steps that are particular to arm64. machine.h says what each is to do. */
#pragma once

#include "runtime/hotspot/arm64_code.h"

#define HOTSPOT_METHOD_REGISTER 12
#define HOTSPOT_BCP_REGISTER 22
#define HOTSPOT_THREAD_REGISTER 28
#define CALL_STUB_SAVED_EXTRA ARM64_CALL_STUB_SAVED_X19

/* A thread's block ends at the thread pointer, and its size differs between versions of glibc. So
 * this is a little before the first value. */
#define THREAD_VALUES_OFFSET (-0x680)

INLINE void hotspot_machine_begin(struct walk_home *home)
{
    hotspot_instructions(home)->start = 0;
    hotspot_instructions(home)->scanned = 0;
}

/* A walk goes on from a thread's anchor as it does after a step by the frame pointer, but this
 * stack pointer is exact. It does not count what was pushed for the call. */
INLINE bool hotspot_is_at_anchor(const struct walk_state *state)
{
    return state->fp_is_trusted && state->registers.extra == state->registers.sp;
}

INLINE bool hotspot_has_exact_sp(const struct walk_state *state)
{
    return !state->fp_is_trusted || hotspot_is_at_anchor(state);
}

/* A native method sets the frame pointer, and with -XX:+PreserveFramePointer every one does. */
INLINE bool hotspot_recover_sp(struct walk_home *home, struct frame_registers *registers)
{
    const struct hotspot_blob *blob = hotspot_blob(home);
    uint64_t sp = registers->fp + sizeof(struct frame_record) - blob->frame_bytes;

    if (sp - registers->sp >= WALK_MAX_FRAME_BYTES ||
        WALKER_CALL(hotspot_scan, SCAN_OF_PROLOGUE, 0) != SCAN_LOADS ||
        !hotspot_instructions(home)->scan.sets_fp)
        return false;
    registers->sp = sp;
    return true;
}

/* x30, or 0 where a call has lost it. */
INLINE uint64_t hotspot_link(struct walk_home *home, const struct walk_state *state)
{
    uint64_t link;

    return walk_register(home, state, ARCH_LINK_REGISTER, &link) ? walk_unsigned(link) : 0;
}

INLINE bool hotspot_return_by_link(struct walk_home *home, struct walk_state *state, uint64_t sp)
{
    uint64_t link = hotspot_link(home, state);

    if (!hotspot_is_code(home, link))
        return false;
    if (!hotspot_needs_no_sp(home, link)) {
        if (sp - state->registers.sp >= INTERPRETER_MAX_LOCALS_BYTES)
            return false;
        state->registers.sp = sp;
    }
    state->registers.ip = link;
    return true;
}

/* Returns the entry whose frame is there at `offset`, or one that is all zeros. */
INLINE struct hotspot_framed_entry hotspot_framed_entry_at(struct walk_home *home, uint64_t offset)
{
    const struct hotspot_framed_entry *entries = hotspot_layout(home)->arm64.entries;

    for (int i = 0; i < HOTSPOT_FRAMED_ENTRIES; i++) {
        if (offset >= entries[i].start && offset < entries[i].end)
            return entries[i];
    }
    return (struct hotspot_framed_entry){0};
}

/* Some entries, such as that of Math.sin, never make a frame, and lose x30 once they call. */
INLINE bool hotspot_leave_entry(struct walk_home *home, struct walk_state *state,
                                struct runtime_frame *frame, bool has_record)
{
    const struct hotspot_layout *layout = walker_layout(home);
    uint64_t sp;

    if (!state->was_interrupted ||
        hotspot_holds(&layout->method_entries, hotspot_link(home, state)) ||
        !walk_register(home, state, HOTSPOT_METHOD_REGISTER, &frame->object) ||
        !walk_register(home, state, (uint32_t)layout->arm64.caller_sp_register, &sp))
        return false;
    frame->kind = HOTSPOT_INTERPRETED_LEAF;
    return has_record ? hotspot_return_from_interpreter(home, &state->registers, sp)
                      : hotspot_return_by_link(home, state, sp);
}

INLINE enum edge_step hotspot_leave_interpreter_edge(struct walk_home *home,
                                                     struct walk_state *state,
                                                     struct runtime_frame *frame, uint64_t live)
{
    const struct hotspot_layout *layout = walker_layout(home);
    uint64_t offset = walk_frame_address(state) - layout->method_entries.start;
    uint64_t sp;

    (void)live;
    if (hotspot_holds(&layout->arm64.unwinding, state->registers.ip))
        return EDGE_STEP_FAILED;
    if (offset < layout->method_entries.bytes) {
        struct hotspot_framed_entry entry = hotspot_framed_entry_at(home, offset);

        if (!entry.end || offset < entry.complete)
            return hotspot_edge_step(hotspot_leave_entry(home, state, frame, entry.end));
    }
    if (!state->was_interrupted)
        return EDGE_STEP_NONE;

    uint32_t number = (uint32_t)WALKER_CALL(hotspot_exit_register, state->registers.ip);

    if (!number)
        return EDGE_STEP_NONE;
    return hotspot_edge_step(walk_register(home, state, number, &sp) &&
                             hotspot_return_by_link(home, state, sp & -16ULL));
}

/* From the stack pointer to the top of a frame that is there, after a SCAN_OF_METHOD; or 0. */
INLINE uint64_t hotspot_scanned_bytes(struct walk_home *home,
                                      const struct frame_registers *registers, int end)
{
    const struct hotspot_scan *scan = &hotspot_instructions(home)->scan;
    uint64_t frame_bytes = hotspot_blob(home)->frame_bytes;

    if (end == SCAN_USES_FP) {
        return registers->fp - registers->sp < frame_bytes + STUB_MAX_FRAME_BYTES
                   ? registers->fp + sizeof(struct frame_record) - registers->sp
                   : 0;
    }
    if (end == SCAN_LOADS)
        return scan->record < 0 ? 0 : (uint64_t)scan->record + sizeof(struct frame_record);
    /* Vectors are saved around the calls of a collector's barriers, in steps that vary. */
    if (scan->has_lost_sp && (scan->last_code & 0x1f000000) != 0x11000000 &&
        (scan->last_code & 0x1f000000) != 0x0b000000)
        return 0;
    return frame_bytes + (uint64_t)scan->peak;
}

INLINE uint64_t hotspot_waiting_frame_bytes(struct walk_home *home, const struct walk_state *state)
{
    if (hotspot_is_at_anchor(state))
        return hotspot_blob(home)->frame_bytes;
    return hotspot_scanned_bytes(home, &state->registers,
                                 WALKER_CALL(hotspot_scan, SCAN_OF_METHOD, state->registers.ip));
}

INLINE bool hotspot_leave_compiled_leaf(struct walk_home *home, struct walk_state *state,
                                        struct runtime_frame *frame)
{
    const struct hotspot_blob *blob = hotspot_blob(home);
    const struct hotspot_scan *scan = &hotspot_instructions(home)->scan;
    struct frame_registers *registers = &state->registers;

    /* An intrinsic that links method handles, or the check of the receiver's class. */
    if (blob->frame_bytes < sizeof(struct frame_record) ||
        (registers->ip < blob->entry && registers->ip < blob->frame_complete))
        return hotspot_return_by_link(home, state, registers->sp);
    if (registers->ip - blob->entry < 4ULL * METHOD_SCAN_INSTRUCTIONS) {
        int prologue = WALKER_CALL(hotspot_scan, SCAN_OF_PROLOGUE, registers->ip);
        uint64_t top = registers->sp - (uint64_t)scan->rise;

        if (prologue == SCAN_LOSES_TRACK || scan->rise > 0)
            return false;
        if (prologue == SCAN_SAVES)
            return scan->has_saved ? hotspot_return(home, registers, top, true)
                                   : hotspot_return_by_link(home, state, top);
    }

    int end = WALKER_CALL(hotspot_scan, SCAN_OF_METHOD, registers->ip);

    /* A call may never return, and what follows it is then other code. */
    if (end == SCAN_LEAVES && !scan->has_called)
        return hotspot_return_by_link(home, state, registers->sp + (uint64_t)scan->rise);
    /* A check of the reserved stack, after "b.lo", makes a record where the frame is gone. */
    if (end == SCAN_SAVES && !scan->has_called) {
        return (hotspot_code_at(home, scan->address - 8) & 0xff00001f) == 0x54000003 &&
               hotspot_return_by_link(home, state, registers->sp);
    }

    uint64_t bytes = hotspot_scanned_bytes(home, registers, end);

    frame->detail = registers->ip - blob->extent.start;
    return bytes && hotspot_return(home, registers, registers->sp + bytes, true);
}

INLINE bool hotspot_leave_trampoline(struct walk_home *home, struct walk_state *state,
                                     struct runtime_frame *frame)
{
    const struct hotspot_blob *blob = hotspot_blob(home);
    uint64_t link = hotspot_link(home, state);
    uint32_t call = hotspot_code_at(home, link - 4);

    /* The handlers are here too, and x30 then tells of some earlier call. */
    if (link < blob->extent.start || link > blob->stubs || !arm64_is_bl(call))
        return false;

    uint64_t target = arm64_branch_target(link - 4, call);
    bool is_far = hotspot_code_at(home, target) == ARM64_LOAD_JUMP_TARGET;

    if (target < blob->stubs || !hotspot_holds(&blob->extent, target))
        return false;
    *frame = (struct runtime_frame){
        .kind = HOTSPOT_STUB, .detail = is_far ? HOTSPOT_JUMP_FAR : HOTSPOT_JUMP_TO_INTERPRETER};
    return hotspot_return_by_link(home, state, state->registers.sp);
}

/* To a caller that is seen to make a call: of this blob, unless `is_sure`. */
INLINE bool hotspot_return_from_stub(struct walk_home *home, struct frame_registers *registers,
                                     struct runtime_frame *frame, struct frame_registers caller,
                                     bool is_sure)
{
    if (caller.ip < ARCH_PAGE_BYTES || caller.ip > WALK_MAX_USER_ADDRESS ||
        caller.sp - registers->sp >= STUB_MAX_FRAME_BYTES)
        return false;

    int call = WALKER_CALL(hotspot_call_before, caller.ip);

    if (call == CALL_NONE || (call == CALL_ELSEWHERE && !is_sure))
        return false;
    if (call == CALL_TO_BLOB && !hotspot_blob(home)->frame_bytes)
        frame->detail = *hotspot_call_target(home);
    registers->ip = caller.ip;
    registers->sp = caller.sp;
    registers->fp = caller.fp;
    return true;
}

INLINE bool hotspot_leave_by_record(struct walk_home *home, struct frame_registers *registers,
                                    struct runtime_frame *frame, uint64_t address, bool is_sure)
{
    struct frame_record record;

    if (address - registers->sp >= STUB_MAX_FRAME_BYTES || address % 8 ||
        !walk_read_frame_record(home, address, &record))
        return false;

    struct frame_registers caller = {walk_unsigned(record.return_address), address + sizeof(record),
                                     record.caller_fp, 0};

    return hotspot_return_from_stub(home, registers, frame, caller, is_sure);
}

/* For an adapter that has no frame. One for a compiled caller notes that one's stack pointer, makes
 * room, moves the arguments, and ends in "mov x20, sp; ldr; br". One for an interpreted caller
 * ends in "str x12, [x28, #N]; br", and keeps no note. Returns 0 if it is not known. */
INLINE uint64_t hotspot_adapter_caller_sp(struct walk_home *home, const struct walk_state *state)
{
    const struct hotspot_scan *scan = &hotspot_instructions(home)->scan;
    uint64_t sp = 0;

    if (scan->has_noted_sp)
        return state->registers.sp;
    if (hotspot_code_at(home, scan->address - 12) == ARM64_MOV_X20_SP)
        walk_register(home, state, (uint32_t)hotspot_layout(home)->arm64.caller_sp_register, &sp);
    else if ((hotspot_code_at(home, scan->address - 8) & 0xffc003ff) != 0xf900038c)
        sp = state->registers.sp + (uint64_t)scan->rise;
    return sp;
}

/* A stub without a frame has the frame pointer of some outer function, and one that has called or
 * was jumped to has an x30 of no worth. So each needs a witness: the call, or the stub's own code.
 */
INLINE bool hotspot_leave_stub(struct walk_home *home, struct walk_state *state,
                               struct runtime_frame *frame)
{
    const struct hotspot_blob *blob = hotspot_blob(home);
    const struct hotspot_scan *scan = &hotspot_instructions(home)->scan;
    struct frame_registers *registers = &state->registers;
    int kind = state->was_interrupted ? WALKER_CALL(hotspot_stub_kind, 0) : STUB_OTHER;

    if (kind == STUB_FRAMELESS || kind == STUB_METHOD_HANDLES)
        return hotspot_return_by_link(home, state, kind == STUB_FRAMELESS ? registers->sp : 0);
    if (!blob->frame_bytes)
        frame->detail = registers->ip;
    if (hotspot_leave_by_record(home, registers, frame, registers->fp, false))
        return true;
    if (!state->was_interrupted && blob->frame_bytes && hotspot_has_exact_sp(state)) {
        bool pops =
            !hotspot_is_at_anchor(state) && arm64_rise(hotspot_code_at(home, registers->ip)) == 16;

        return hotspot_return(home, registers, registers->sp + blob->frame_bytes + (pops ? 16 : 0),
                              true);
    }

    int end = WALKER_CALL(hotspot_scan, SCAN_OF_STUB, registers->ip);

    if (end != SCAN_USES_FP && (scan->has_lost_sp || state->fp_is_trusted))
        return false;
    if (end == SCAN_USES_FP || end == SCAN_LOADS) {
        uint64_t address =
            end == SCAN_LOADS ? registers->sp + (uint64_t)scan->record : registers->fp;

        return hotspot_leave_by_record(home, registers, frame, address, true);
    }
    if (end != SCAN_SAVES && end != SCAN_LEAVES)
        return false;

    struct frame_registers caller = {
        hotspot_link(home, state),
        registers->sp + (uint64_t)(end == SCAN_SAVES ? scan->record + 16 : scan->rise),
        registers->fp, 0};

    if (hotspot_holds(&blob->extent, caller.ip))
        return false;
    if (kind == STUB_ADAPTER)
        return hotspot_return_by_link(
            home, state, end == SCAN_SAVES ? caller.sp : hotspot_adapter_caller_sp(home, state));
    /* Only a return shows that no frame is left. */
    if (end == SCAN_LEAVES && !arm64_is_ret(scan->last_code))
        return false;
    return hotspot_return_from_stub(home, registers, frame, caller,
                                    !hotspot_is_code(home, caller.ip));
}
