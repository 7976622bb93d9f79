/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* V8's frames. All of its code keeps frame pointers and has no call frame information, so the
 * native walk finds the frames, and this says which function each one runs.
 *
 * Only the leaf needs more. Bytecode handlers and many builtins make no frame, and a function has
 * none in its first and last instructions: the frame pointer is then still the caller's. Each
 * architecture has its v8_leaf for that, which answers as walker_step does. */
#pragma once

#include "runtime/v8/stack.h"

#if ARCH_HAS_LINK_REGISTER
#include "runtime/v8/leaf_arm64.h"
#else
#include "runtime/v8/leaf_x86_64.h"
#endif

#define WALKER_LAYOUT struct v8_walk_layout
#define WALKER_KNOWS_LAST_FRAME

#define V8_MIN_BYTECODE_OFFSET 32 /* it counts the array's header, which is longer */
#define V8_MAX_BYTECODE_OFFSET (1 << 24)

/* Returns false if the frame is not the interpreter's. */
INLINE bool v8_push_interpreted(struct walk_home *home, const struct walk_state *state,
                                uint64_t function)
{
    struct v8_walk *walk = v8_walk(home);
    uint64_t address = walk_frame_address(state);
    struct frame_record words;

    if (state->registers.fp - state->registers.sp < -V8_FP_BYTECODE_OFFSET ||
        !walk_read_frame_record(home, state->registers.fp + V8_FP_BYTECODE_OFFSET, &words))
        return false;

    uint64_t offset = words.caller_fp >> V8_SMI_SHIFT;
    uint64_t bytecode = words.return_address;

    /* The stack is at hand, and rules most other frames out without a read of their code. */
    if (address != walk->interpreter_return &&
        ((uint32_t)words.caller_fp || offset - V8_MIN_BYTECODE_OFFSET >= V8_MAX_BYTECODE_OFFSET ||
         !v8_is_object(bytecode) || v8_read_site(home, address)->after != V8_INTERPRETER_RESUMES))
        return false;
    if (address != walk->interpreter_return)
        v8_note_interpreter(home, address);
    if (walk->live_offset - 1 < V8_MAX_BYTECODE_OFFSET)
        offset = walk->live_offset;

    uint64_t shared = v8_shared_by(home, bytecode, function, 0);

    if (shared)
        v8_push(home, V8_INTERPRETED, shared, offset, bytecode);
    return true;
}

INLINE void v8_push_function(struct walk_home *home, const struct walk_state *state,
                             uint64_t function)
{
    if (v8_push_interpreted(home, state, function))
        return;

    uint64_t address = walk_frame_address(state);
    bool is_builtin = v8_is_builtin(home, address);
    uint64_t code = is_builtin ? 0 : address;

    /* Near the leaf, an address that no frame record gave may be another function's. What is
     * learned there holds only for the two together. */
    uint64_t own = state->fp_is_trusted || !code ? code : v8_mix(function, code);
    uint64_t shared = v8_shared_by(home, own, function, code);

    if (!shared || !v8_walk(home)->has_bytecode)
        return;
    if (is_builtin)
        v8_push(home, V8_IS_LATE ? V8_UNPROVEN : V8_FUNCTION, shared, 0, 0);
    else
        v8_push(home, V8_COMPILED, shared, address, 0);
}

#ifdef __bpf__

#define V8_FRAMES_PER_RUN 32

/* Returns whether the caller that the walk has come to is a known function's. Then it needs no
 * rule, and no read of the heap. */
INLINE bool v8_recognize_caller(struct walk_home *home, uint64_t era, struct runtime_frame *out)
{
    const struct frame_registers *registers = &home->state.registers;
    uint64_t own = walk_call_site(registers->ip);
    uint32_t evidence = 0;
    struct frame_record words;

    *out =
        (struct runtime_frame){.detail = own, .kind = V8_COMPILED, .flags = RUNTIME_FRAME_REPLACES};
    if (own == v8_walk(home)->interpreter_return) {
        if (registers->fp - registers->sp + V8_FP_BYTECODE_OFFSET >= WALK_MAX_FRAME_BYTES ||
            !walk_read_frame_record(home, registers->fp + V8_FP_BYTECODE_OFFSET, &words))
            return false;
        own = words.return_address;
        evidence = v8_check(own, 0);
        out->detail = words.caller_fp >> V8_SMI_SHIFT;
        out->kind = V8_INTERPRETED;
    }

    uint64_t hash = v8_mix(era, own);
    const struct v8_known_function *known = v8_known_in(v8_known_pair(hash), hash);

    if (!known)
        return false;
    out->object = known->shared;
    out->check = known->identity ^ evidence;
    return true;
}

/* Goes on for as long as the callers are known. Answers as walker_step does. */
WALKER_ROUTINE(v8_pass_known_frames, uint64_t era)
{
    WALKER_ENTER(TRUNCATED_BAD_FRAME);

    struct unwind_rule no_rule = {.kind = RULE_NONE};
    struct runtime_frame frame;

    V8_PLAIN_LOOP
    for (int count = 0; count < V8_FRAMES_PER_RUN; count++) {
        if (!v8_recognize_caller(home, era, &frame))
            break;

        int end = add_caller(home, &no_rule);

        if (end != STACK_UNFINISHED)
            return end;
        walker_push(home, frame);
        end = (int)walk_frame_pointer_step(home, &home->state.registers, true);
        if (end != STACK_UNFINISHED)
            return end;
    }
    return STACK_UNFINISHED;
}

#else

/* A walk from a copy knows no functions. */
WALKER_ROUTINE(v8_pass_known_frames, uint64_t era)
{
    (void)home, (void)era;
    return STACK_UNFINISHED;
}

#endif

INLINE bool walker_begin(struct walk_home *home)
{
    heap_windows_begin(home, V8_WINDOW_COUNT);
    v8_scratch(home)->era = 0;
    v8_scratch(home)->may_learn = v8_scratch(home)->reads_anew = false;
    v8_walk(home)->stands_still = V8_IS_LATE; /* userspace begins no other walk */
    return false;
}

INLINE bool walker_next(struct walk_home *home)
{
    (void)home;
    return false;
}

/* The caller of the exit frame, which an isolate notes while it runs C++. */
INLINE bool walker_find_last_frame(struct walk_home *home, struct frame_registers *out)
{
    const struct v8_walk_layout *layout = walker_layout(home);

    WALKER_CALL(v8_recall_isolate, true);
    if (!layout->isolate_exit_fp || !v8_walk(home)->root)
        return false;

    uint64_t fp = v8_heap_word(home, v8_walk(home)->root + layout->isolate_exit_fp);

    if (!fp)
        return false;
    *out = (struct frame_registers){.ip = v8_heap_word(home, fp + sizeof(uint64_t)),
                                    .sp = fp + sizeof(struct frame_record),
                                    .fp = v8_heap_word(home, fp)};
    return true;
}

INLINE uint32_t walker_step(struct walk_home *home, struct walk_state *state,
                            const struct unwind_rule *rule)
{
    /* A walk by frame pointers alone gives the second for every frame. */
    if (rule->kind != RULE_NONE && rule->kind != RULE_UNSUPPORTED)
        return WALKER_STEP_NATIVE;

    if (V8_IS_LATE)
        heap_windows_begin(home, V8_WINDOW_COUNT);

    uint64_t function = v8_frame_function(home, &state->registers);

    if (state->was_interrupted) {
        if (state->all_registers == REGISTERS_SAMPLED)
            WALKER_CALL(v8_meet_isolate, rule->kind == RULE_NONE);

        uint32_t end = v8_leaf(home, state, function);

        if (end != WALKER_STEP_NATIVE)
            return end;
    }
    if (function) {
        if (!V8_IS_LATE && !v8_walk(home)->has_sought_isolate)
            WALKER_CALL(v8_recall_isolate, false);
        v8_push_function(home, state, function);
    }
    v8_walk(home)->live_offset = 0;
    if (rule->kind != RULE_NONE)
        return WALKER_STEP_NATIVE;

    /* Taking the step here spares a second search for the rule. */
    uint32_t end = v8_step_by_frame_pointer(home, state);
    const struct v8_scratch *scratch = v8_scratch(home);

    if (end != STACK_UNFINISHED || !scratch->era || scratch->reads_anew)
        return end;
    return (uint32_t)WALKER_CALL(v8_pass_known_frames, scratch->era);
}
