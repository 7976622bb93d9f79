/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The leaf of V8's stack on arm64. Where it has no frame, its return address is in the link
 * register. But that register always holds some return address, so the instructions ahead decide:
 * code with a frame calls or gives the frame up before it leaves, and code without one saves the
 * link register before it calls. Every path through the code shows the same. */
#pragma once

#include "runtime/v8/stack.h"

/* Where a handler returns to, in each copy of the interpreter's entry:
 * ldur x20, [x29, #-32]; ldursw x19, [x29, #-36] */
#define V8_INTERPRETER_RESUMES 0xb89dc3b3f85e03b4

#define V8_INSTRUCTION_BYTES 4

/* How many runs of instructions are read. A function's prologue and epilogue are short. */
#define V8_RUNS_IN_BUILTIN 12
#define V8_RUNS_IN_FUNCTION 2

enum v8_outlook {
    V8_OUTLOOK_OPEN, /* nothing yet: read on */
    V8_OUTLOOK_NONE, /* the path ends without a sign */
    V8_HAS_FRAME,
    V8_WILL_MAKE_FRAME,
    V8_WILL_RETURN,
    V8_WILL_JUMP, /* to a register, as the next bytecode and a tail call are reached */
};

INLINE bool v8_is_call(uint32_t instruction)
{
    return instruction >> 26 == 0x25 || (instruction & 0xfffffc1f) == 0xd63f0000; /* bl, blr */
}

INLINE bool v8_sets_fp(uint32_t instruction)
{
    return (instruction & 0xffc003ff) == 0x910003fd; /* add x29, sp, #N */
}

INLINE uint64_t v8_jump_distance(uint32_t instruction)
{
    return (uint64_t)((int64_t)((uint64_t)instruction << 38) >> 36);
}

/* How many instructions ahead a conditional branch goes. For anything else, or backwards, it is no
 * small number. */
INLINE uint32_t v8_branch_reach(uint32_t instruction)
{
    if ((instruction & 0x7e000000) == 0x36000000) /* tbz, tbnz */
        return instruction >> 5 & 0x3fff;
    if ((instruction & 0x7e000000) == 0x34000000 || instruction >> 24 == 0x54) /* cbz, cbnz, b.c */
        return instruction >> 5 & 0x7ffff;
    return 0;
}

/* What the instruction at `index` of the run shows. */
WALKER_ROUTINE(v8_read_instruction, uint64_t index)
{
    WALKER_ENTER(V8_OUTLOOK_NONE);

    struct v8_scratch *scratch = v8_scratch(home);
    uint32_t word = scratch->instructions[walker_opaque(index) % V8_SCANNED_INSTRUCTIONS];
    uint32_t last = (uint32_t)scratch->word;
    uint64_t address = scratch->next_instruction;
    bool is_jump = word >> 26 == 5;
    bool is_far_jump = (word & 0xfffffc1f) == 0xd61f0000;
    bool has_link = (word & 31) == ARCH_LINK_REGISTER || (word >> 10 & 31) == ARCH_LINK_REGISTER;

    scratch->word = word;
    scratch->next_instruction = address + V8_INSTRUCTION_BYTES;
    if (v8_is_call(word) || (word & 0xfe407fff & ~0x3e0) == 0xa840781d) /* ldp x29, x30 */
        return V8_HAS_FRAME;
    if (v8_sets_fp(word) || ((word & 0xfe4003e0) == 0xa80003e0 && has_link)) /* stp to the stack */
        return V8_WILL_MAKE_FRAME;
    if ((word & 0xfe400000) == 0xa8400000 && has_link) /* it was saved without a frame */
        return V8_OUTLOOK_NONE;
    if (word == 0xd65f03c0)
        return V8_WILL_RETURN;
    if (word >> 21 == 0x6a1 || !word) /* brk, or no code */
        return V8_OUTLOOK_NONE;
    if (v8_branch_reach(word))
        scratch->branch_target = address + (uint64_t)v8_branch_reach(word) * V8_INSTRUCTION_BYTES;

    /* A function that has been deoptimized leaves by a jump, which its prologue otherwise skips. */
    if ((!is_jump && !is_far_jump) || scratch->branch_target == scratch->next_instruction)
        return V8_OUTLOOK_OPEN;
    if (is_far_jump) /* the address of a switch's case is a sum of two registers */
        return last >> 24 == 0x8b && (last & 31) == (word >> 5 & 31) ? V8_OUTLOOK_NONE
                                                                     : V8_WILL_JUMP;
    scratch->next_instruction = address + v8_jump_distance(word);
    return V8_OUTLOOK_OPEN;
}

/* Reads on from `next_instruction`, up to a jump. */
WALKER_ROUTINE(v8_read_run, uint64_t start)
{
    WALKER_ENTER(V8_OUTLOOK_NONE);

    struct v8_scratch *scratch = v8_scratch(home);
    uint64_t len = walker_opaque(
        heap_at_most(ARCH_PAGE_BYTES - start % ARCH_PAGE_BYTES, sizeof(scratch->instructions)));
    int outlook = V8_OUTLOOK_OPEN;

    if (len > sizeof(scratch->instructions) ||
        !walker_read(home, start, scratch->instructions, len))
        return V8_OUTLOOK_NONE;
    V8_PLAIN_LOOP
    for (uint64_t index = 0; index < V8_SCANNED_INSTRUCTIONS; index++) {
        uint64_t offset = walker_opaque(index * V8_INSTRUCTION_BYTES);

        if (outlook != V8_OUTLOOK_OPEN || offset >= len ||
            scratch->next_instruction != start + offset)
            break;
        outlook = WALKER_CALL(v8_read_instruction, index);
    }
    return outlook;
}

/* As a routine it would put an event's program past the 8 nested calls that older kernels allow. */
INLINE int v8_look_ahead(struct walk_home *home, uint64_t ip, uint64_t runs)
{
    struct v8_scratch *scratch = v8_scratch(home);
    int outlook = V8_OUTLOOK_OPEN;

    scratch->word = scratch->instructions[3];
    scratch->next_instruction = ip;
    scratch->branch_target = 0;
    V8_PLAIN_LOOP
    for (uint64_t run = 0; run < V8_RUNS_IN_BUILTIN; run++) {
        if (outlook != V8_OUTLOOK_OPEN || walker_opaque(run) >= runs)
            break;
        outlook = WALKER_CALL(v8_read_run, scratch->next_instruction);
    }
    return outlook == V8_OUTLOOK_OPEN ? V8_OUTLOOK_NONE : outlook;
}

INLINE bool v8_follows_call(struct walk_home *home, uint64_t address)
{
    return address >= ARCH_PAGE_BYTES && address < WALK_MAX_USER_ADDRESS &&
           !(address % V8_INSTRUCTION_BYTES) &&
           v8_is_call(v8_heap_word(home, address - sizeof(uint64_t)) >> 32);
}

/* The stack pointer stays a guess, so a native caller has to find its own from its frame record. */
INLINE uint32_t v8_return_by_link(struct walk_home *home, struct walk_state *state, uint64_t link)
{
    state->fp_is_trusted = v8_is_builtin(home, link);
    return v8_return_to(state, link);
}

INLINE uint32_t v8_doubt_caller(struct walk_home *home, struct walk_state *state)
{
    walker_push(home, (struct runtime_frame){.kind = V8_UNPROVEN, .flags = RUNTIME_FRAME_IS_GAP});
    return v8_step_by_frame_pointer(home, state);
}

INLINE uint32_t v8_builtin_leaf(struct walk_home *home, struct walk_state *state, uint64_t function,
                                uint64_t link, int outlook)
{
    uint64_t ip = state->registers.ip;
    uint64_t saved_link = walk_unsigned(v8_stack_word(home, state->registers.fp + 8));
    bool is_in_javascript =
        function && v8_shared_of(home, function, 0) && v8_walk(home)->has_bytecode;

    if (outlook == V8_HAS_FRAME)
        return WALKER_STEP_NATIVE;

    /* In a builtin with a frame, the link register is as it came, or points into the builtin. */
    if (outlook == V8_OUTLOOK_NONE && !is_in_javascript) {
        if (link == saved_link)
            return WALKER_STEP_NATIVE;
        if (link - ip + V8_MAX_BUILTIN_BYTES < 2ULL * V8_MAX_BUILTIN_BYTES)
            return v8_doubt_caller(home, state);
    }
    if (!v8_follows_call(home, link))
        return is_in_javascript ? v8_return_to(state, ip + 1) : v8_doubt_caller(home, state);
    if (is_in_javascript)
        v8_note_live_offset(home, state);
    return v8_return_by_link(home, state, link);
}

/* The JSFunction of a frame that was just left, which still lies below the stack pointer. The last
 * thing that an epilogue does is to drop the arguments. */
INLINE uint64_t v8_left_function(struct walk_home *home, const struct walk_state *state,
                                 uint32_t last)
{
    uint64_t sp = state->registers.sp;

    if ((last & 0xffe0ffff) == 0x8b206fff) /* add sp, sp, xN, lsl #3 */
        sp -= walk_sampled_register(home, last >> 16 & 31) * sizeof(uint64_t);
    else if ((last & 0xffc003ff) == 0x910003ff) /* add sp, sp, #N */
        sp -= last >> 10 & 0xfff;
    return v8_heap_word(home, sp - sizeof(struct frame_record) + V8_FP_FUNCTION);
}

INLINE uint32_t v8_leaf(struct walk_home *home, struct walk_state *state, uint64_t function)
{
    uint32_t *past = v8_scratch(home)->instructions;
    uint64_t ip = state->registers.ip;
    uint64_t link = 0;

    /* Code can start a mapping, and then these are zeros. */
    walker_read(home, ip - 4 * sizeof(*past), past, 4 * sizeof(*past));

    /* A frame's words are stored after room is made for them, and until then hold old ones. */
    bool is_half_made = v8_sets_fp(past[1]) || v8_sets_fp(past[2]) || v8_sets_fp(past[3]) ||
                        state->registers.fp == state->registers.sp;
    uint32_t last = past[3];
    bool is_builtin = v8_is_builtin(home, ip);
    int outlook = v8_look_ahead(home, ip, is_builtin ? V8_RUNS_IN_BUILTIN : V8_RUNS_IN_FUNCTION);
    bool is_bare = outlook == V8_WILL_MAKE_FRAME || outlook == V8_WILL_RETURN ||
                   (outlook == V8_WILL_JUMP && is_builtin);

    walk_register(home, state, ARCH_LINK_REGISTER, &link);
    link = walk_unsigned(link);
    if (is_builtin && (is_bare || !is_half_made))
        return v8_builtin_leaf(home, state, function, link, outlook);
    if (!is_bare && !is_half_made)
        return WALKER_STEP_NATIVE;
    if (is_bare && !v8_follows_call(home, link))
        return v8_doubt_caller(home, state);

    /* The namer checks that the code is this function's. */
    uint64_t callee = outlook == V8_WILL_RETURN ? v8_left_function(home, state, last)
                                                : walk_sampled_register(home, V8_FUNCTION_REGISTER);
    uint64_t shared = !is_builtin && v8_is_object(callee) ? v8_shared_of(home, callee, ip) : 0;

    if (shared)
        v8_push(home, V8_COMPILED, shared, ip, 0);
    return is_bare ? v8_return_by_link(home, state, link) : v8_step_by_frame_pointer(home, state);
}
