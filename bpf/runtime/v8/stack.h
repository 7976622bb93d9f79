/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Reads one of V8's frames on the native stack. */
#pragma once

#include "runtime/v8/functions.h"

#define V8_MAX_BUILTIN_BYTES (32 << 10)

INLINE uint64_t v8_stack_word(struct walk_home *home, uint64_t address)
{
    uint64_t word = 0;

    return walk_read_word(home, address, &word) ? word : 0;
}

INLINE const struct v8_site *v8_read_site(struct walk_home *home, uint64_t frame_address)
{
    struct v8_site *site = &v8_scratch(home)->site;

    walker_read(home, frame_address + 1 - sizeof(site->before), site, sizeof(*site));
    return site;
}

INLINE bool v8_is_builtin(struct walk_home *home, uint64_t address)
{
    const struct v8_walk_layout *layout = walker_layout(home);
    const struct v8_walk *walk = v8_walk(home);

    return address - layout->text_start < layout->text_bytes ||
           address - walk->builtins.start < walk->builtins.bytes;
}

/* Returns the frame's JSFunction, or 0 if it has none yet or is of another kind. */
INLINE uint64_t v8_frame_function(struct walk_home *home, const struct frame_registers *registers)
{
    uint64_t size = registers->fp - registers->sp;
    struct frame_record words;

    if (size < -V8_FP_FUNCTION || size >= WALK_MAX_FRAME_BYTES || registers->fp % 8 ||
        !walk_read_frame_record(home, registers->fp + V8_FP_FUNCTION, &words))
        return 0;

    uint64_t function = words.caller_fp;
    uint64_t context = words.return_address;

    return v8_is_object(function) && v8_is_object(context) ? function : 0;
}

/* `shared` is the last that was read. */
INLINE void v8_push(struct walk_home *home, enum v8_frame_kind kind, uint64_t shared,
                    uint64_t detail, uint64_t evidence)
{
    uint32_t doubt = v8_may_be_replaced(home, shared) ? V8_MAY_BE_REPLACED : 0;

    walker_push(home, (struct runtime_frame){.object = shared,
                                             .detail = detail,
                                             .check = v8_check(evidence, v8_walk(home)->identity),
                                             .kind = (uint8_t)(kind | doubt),
                                             .flags = RUNTIME_FRAME_REPLACES});
}

/* Moves to the caller of a leaf that has no frame. */
INLINE uint32_t v8_return_to(struct walk_state *state, uint64_t address)
{
    state->registers.ip = address;
    state->all_registers = REGISTERS_LOST;
    state->was_interrupted = false;
    return STACK_UNFINISHED;
}

/* A bytecode handler stores its place in the frame only before it calls. */
INLINE void v8_note_live_offset(struct walk_home *home, const struct walk_state *state)
{
    if (state->all_registers == REGISTERS_SAMPLED &&
        walk_sampled_register(home, V8_BYTECODE_REGISTER) ==
            v8_stack_word(home, state->registers.fp + V8_FP_BYTECODE))
        v8_walk(home)->live_offset = walk_sampled_register(home, V8_OFFSET_REGISTER);
}

INLINE uint32_t v8_step_by_frame_pointer(struct walk_home *home, struct walk_state *state)
{
    struct unwind_rule no_rule = {.kind = RULE_NONE};
    bool is_builtin = v8_is_builtin(home, state->registers.ip);
    uint64_t frame;
    uint32_t end = walk_step(home, state, &no_rule, &frame);

    /* No thread starts in a builtin: this is the root of a stack that WebAssembly switched to. */
    return end == STACK_WHOLE && is_builtin ? TRUNCATED_RUNTIME_PLACE : end;
}
