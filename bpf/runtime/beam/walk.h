/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Erlang's frames. Each Erlang process has a stack of its own, and all generated code shares one
 * native frame: that of the scheduler's loop, which holds the register file.
 *
 * The Erlang stack has to be read at the time of the sample. walker_begin does so where the sampled
 * registers are enough, and otherwise walker_step, once the native walk has reached the JIT's
 * frame. walker_step also takes the native walk through that frame. */
#pragma once

#include "runtime/beam/stack.h"

#if BEAM_IS_ARM64
#include "runtime/beam/arm64.h"
#else
#include "runtime/beam/x86_64.h"
#endif

#define WALKER_LAYOUT struct beam_layout

#ifdef __bpf__
/* By the time that userspace goes on with a copy, the Erlang process has gone on too. */
#define WALKER_BEFORE_COPY() beam_set_process(0)

WALKER_ROUTINE(beam_set_process, uint64_t process)
{
    WALKER_ENTER(false);
    beam_state(home)->process = process;
    return true;
}
#endif

INLINE bool beam_read_process(struct walk_home *home, uint64_t address)
{
    const struct beam_layout *layout = beam_layout(home);
    struct beam_state *state = beam_state(home);
    struct beam_work *work = beam_work(home);

    if (!address || !walker_read(home, address, work->process, sizeof(work->process)))
        return false;
    state->process = address;
    state->saved_sp = beam_process_word(home, layout->process_sp);
    state->heap.start = beam_process_word(home, layout->process_heap);
    state->heap.bytes =
        beam_process_word(home, layout->process_heap + sizeof(uint64_t)) - state->heap.start;
    return true;
}

/* NULL in a thread that is no scheduler. */
INLINE const struct beam_scheduler *beam_read_scheduler(struct walk_home *home)
{
    const struct beam_layout *layout = beam_layout(home);
    struct beam_scheduler *scheduler = &beam_work(home)->scheduler;
    uint64_t thread_pointer = walker_thread_pointer(home);
    uint64_t address = beam_read_word(home, thread_pointer + layout->scheduler_slot);

    if (!address || !walker_read(home, address, scheduler, sizeof(*scheduler)) ||
        scheduler->thread + layout->thread_bias != thread_pointer)
        return 0;
    return scheduler;
}

/* A dirty scheduler runs no Erlang code, so its process stands still: at a NIF or a BIF, whose name
 * lies right before its instruction pointer, or else in a function that needs a large collection.
 */
INLINE void beam_read_dirty_process(struct walk_home *home)
{
    const struct beam_layout *layout = beam_layout(home);
    uint64_t ip = beam_process_word(home, layout->process_ip);
    uint64_t function = beam_process_word(home, layout->process_function);
    bool is_native = function + sizeof(struct beam_mfa) == ip;

    beam_work(home)->top = (struct beam_top){
        .ip = is_native || beam_range_holds(&layout->shared, ip) ? 0 : ip,
        .sp = beam_state(home)->saved_sp,
        .was_interrupted = true, /* it may be at a function's first instruction */
        .is_clean = true,
    };
    beam_state(home)->process = 0;
    beam_push_mark(home, BEAM_FRAME_DIRTY);
    beam_read_stack(home, is_native ? function : 0);
}

INLINE void beam_read_running_process(struct walk_home *home, bool is_callee)
{
    const struct beam_layout *layout = beam_layout(home);
    const struct beam_top *top = &beam_work(home)->top;
    int outcome = WALKER_CALL(beam_find_top, is_callee);

    if (outcome == BEAM_NEEDS_WALK)
        return;
    beam_state(home)->process = 0;
    if (outcome != BEAM_FOUND)
        return;

    bool is_native = !top->was_interrupted && (beam_range_holds(&layout->call_nif, top->ip) ||
                                               beam_range_holds(&layout->call_bif, top->ip));

    beam_read_stack(home, is_native ? beam_process_word(home, layout->process_function) : 0);
}

INLINE bool walker_begin(struct walk_home *home)
{
    const struct beam_layout *layout = beam_layout(home);
    struct beam_state *state = beam_state(home);
    struct walk_state *frame = &beam_work(home)->frame;

    *frame = (struct walk_state){
        .registers = {.ip = walker_sampled_ip(home),
                      .sp = walk_sampled_register(home, ARCH_SP_REGISTER),
                      .fp = walk_sampled_register(home, ARCH_FP_REGISTER),
                      .extra = walk_sampled_register(home, ARCH_EXTRA_REGISTER)},
        .all_registers = REGISTERS_SAMPLED,
        .was_interrupted = true,
    };
    state->is_in_jit = beam_range_holds(&layout->first_block, frame->registers.ip);
    if (state->is_in_jit) {
        state->registers = frame->registers.extra - layout->register_bias;
        if (beam_range_holds(&layout->loop, frame->registers.ip) ||
            !beam_read_process(home, walk_sampled_register(home, BEAM_PROCESS_REGISTER)))
            return false;
    } else {
        const struct beam_scheduler *scheduler = beam_read_scheduler(home);

        if (!scheduler || !beam_read_process(home, scheduler->process))
            return false;
        if (scheduler->is_dirty) {
            beam_read_dirty_process(home);
            return false;
        }
        state->registers = scheduler->registers;
        state->is_in_jit = beam_is_on_jit_stack(state, frame->registers.sp);
    }
    if (state->is_in_jit || beam_can_read_from_callee(state, frame->registers.sp))
        beam_read_running_process(home, !state->is_in_jit);
    return false;
}

INLINE bool walker_next(struct walk_home *home)
{
    return !home;
}

/* A copy that was taken on an Erlang stack lacks the record, which never changes. */
INLINE bool beam_read_loop_record(struct walk_home *home, uint64_t address,
                                  struct frame_record *out)
{
    return (walk_read_frame_record(home, address, out) ||
            walker_read(home, address, out, sizeof(*out))) &&
           walk_unsigned(out->return_address) == beam_layout(home)->loop_return;
}

INLINE uint32_t walker_step(struct walk_home *home, struct walk_state *frame,
                            const struct unwind_rule *rule)
{
    const struct beam_layout *layout = beam_layout(home);
    struct beam_state *state = beam_state(home);
    uint64_t address = frame->registers.extra - layout->register_bias + layout->loop_record;
    struct frame_record record;

    if (rule->kind != RULE_NONE && !state->is_in_jit) {
        if (state->process)
            beam_watch_native_frame(home, frame, rule);
        return WALKER_STEP_NATIVE;
    }
    state->is_in_jit = false;
    if (!beam_read_loop_record(home, address, &record))
        return WALKER_STEP_NATIVE;
    if (!state->has_frames && !beam_range_holds(&layout->loop, frame->registers.ip)) {
        beam_work(home)->frame = *frame;
        /* In userspace the buffer is new at each turn. */
        if (beam_read_process(home, state->process))
            beam_read_running_process(home, false);
        if (!state->has_frames)
            beam_push_mark(home, BEAM_FRAME_LOST);
    }
    state->process = state->registers = 0;
    WALKER_CALL(beam_push, BEAM_FRAME_LOOP, 0, 0, 0, RUNTIME_FRAME_REPLACES);

    /* On x86-64 the loop does not save rbp. If its caller keeps frames, so does the C function
     * that jumped to the loop, and what that one pushed is still there. */
    *frame = (struct walk_state){
        .registers = {layout->loop_return, address + sizeof(record), record.caller_fp, 0},
        .stack_switches = frame->stack_switches + 1,
        .fp_is_trusted = ARCH_HAS_LINK_REGISTER,
    };
    return STACK_UNFINISHED;
}
