/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The leaf of V8's stack on x86-64. Where it has no frame, its return address is on top of the
 * stack, and is told from other words by the call before it. */
#pragma once

#include "runtime/v8/stack.h"

#define V8_MAX_ARGUMENTS 0xffff
#define V8_MAX_FRAMELESS_BYTES 4096 /* from a builtin's start */

/* Where a handler returns to, in each copy of the interpreter's entry:
 * mov r12, [rbp - 32]; mov r9d, [rbp - 36] */
#define V8_INTERPRETER_RESUMES 0xdc4d8b44e0658b4c

INLINE bool v8_follows_call(struct walk_home *home, uint64_t address)
{
    if (address < ARCH_PAGE_BYTES || address >> V8_ADDRESS_BITS || (uint32_t)address == 0)
        return false;

    uint64_t before = v8_heap_word(home, address - sizeof(uint64_t));

    return (before >> 24 & 0xff) == 0xe8 ||     /* call rel32 */
           (before >> 48 & 0xf8ff) == 0xd0ff || /* call reg */
           (before >> 48 & 0xf8ff) == 0x10ff || /* call [reg] */
           (before >> 40 & 0xffff) == 0x14ff || /* call [reg + reg] */
           (before >> 40 & 0xf8ff) == 0x50ff || /* call [reg + disp8] */
           (before >> 16 & 0xf8ff) == 0x90ff;   /* call [reg + disp32] */
}

/* `code` starts at the leaf's instruction, and `past` ends before it. */
INLINE bool v8_has_pushed_fp(uint64_t past, uint64_t code)
{
    return past >> 56 == 0x55 && (code & 0xffffff) == 0xe58948; /* push rbp | mov rbp, rsp */
}

/* Whether the leaf is about to make a frame, or to jump to code that is, as a slot of WebAssembly's
 * jump table does. */
INLINE bool v8_is_at_entry(struct walk_home *home, uint64_t ip, uint64_t code)
{
    if ((code & 0xff) == 0xe9) /* jmp rel32 */
        code = v8_heap_word(home, ip + 5 + (uint64_t)(int64_t)(int32_t)(code >> 8));
    return (uint32_t)code == 0xe5894855; /* push rbp; mov rbp, rsp */
}

/* Whether the registers are as a call of another function than the frame's has left them. */
INLINE bool v8_is_entering(struct walk_home *home, const struct walk_state *state,
                           uint64_t frame_function)
{
    const struct v8_walk_layout *layout = walker_layout(home);
    uint64_t callee = walk_sampled_register(home, V8_FUNCTION_REGISTER);

    return state->all_registers == REGISTERS_SAMPLED && callee != frame_function &&
           v8_is_object(callee) &&
           walk_sampled_register(home, V8_ARGUMENT_COUNT_REGISTER) <= V8_MAX_ARGUMENTS &&
           v8_heap_word(home, callee + layout->function_context) ==
               walk_sampled_register(home, V8_CONTEXT_REGISTER);
}

/* Where the `call rel32` that returns to `address` went; or 0 for any other instruction. */
INLINE uint64_t v8_call_target(struct walk_home *home, uint64_t address)
{
    uint64_t before = v8_heap_word(home, address - sizeof(uint64_t));

    return (before >> 24 & 0xff) == 0xe8 ? address + (uint64_t)((int64_t)before >> 32) : 0;
}

enum v8_frame_owner {
    V8_OWNER_IS_LEAF,
    V8_OWNER_IS_CALLER,
    V8_OWNER_IN_DOUBT
};

/* Whose frame the frame pointer gives, where that is no function's and the leaf is a builtin. One
 * that has no frame has pushed nothing, so `top` is its return address. But a slot that was never
 * written can hold an old one. Of the two calls, the leaf's went to just before the leaf. */
WALKER_ROUTINE(v8_frame_owner, uint64_t ip, uint64_t fp, uint64_t top)
{
    WALKER_ENTER(V8_OWNER_IN_DOUBT);

    uint64_t past_top = ip - v8_call_target(home, top);
    uint64_t start = v8_call_target(home, v8_stack_word(home, fp + 8));

    if (past_top < V8_MAX_FRAMELESS_BYTES && past_top < ip - start)
        return V8_OWNER_IS_CALLER;
    if (ip - start < V8_MAX_BUILTIN_BYTES && top - start > ip - start)
        return V8_OWNER_IS_LEAF;
    return V8_OWNER_IN_DOUBT;
}

/* A call of a bound function keeps its return address in a register while it pushes arguments. */
INLINE bool v8_may_be_binding(struct walk_home *home, uint64_t ip)
{
    uint64_t held = walk_sampled_register(home, V8_BOUND_RETURN_REGISTER);

    return v8_is_builtin(home, held) &&
           held - ip + V8_MAX_BUILTIN_BYTES > 2ULL * V8_MAX_BUILTIN_BYTES &&
           v8_follows_call(home, held);
}

INLINE uint32_t v8_leaf_under_builtin(struct walk_home *home, struct walk_state *state,
                                      uint64_t top)
{
    int owner = V8_OWNER_IS_LEAF;

    if (state->registers.sp != state->registers.fp && v8_follows_call(home, top))
        owner = WALKER_CALL(v8_frame_owner, state->registers.ip, state->registers.fp, top);
    else if (v8_may_be_binding(home, state->registers.ip))
        owner = V8_OWNER_IN_DOUBT;
    if (owner == V8_OWNER_IS_CALLER)
        return v8_return_to(state, top);
    if (owner == V8_OWNER_IN_DOUBT)
        walker_push(home,
                    (struct runtime_frame){.kind = V8_UNPROVEN, .flags = RUNTIME_FRAME_IS_GAP});
    return WALKER_STEP_NATIVE;
}

INLINE uint32_t v8_builtin_leaf(struct walk_home *home, struct walk_state *state, uint64_t function,
                                uint64_t top)
{
    bool is_in_javascript =
        function && v8_shared_of(home, function, 0) && v8_walk(home)->has_bytecode;
    bool is_entering = v8_is_entering(home, state, function);

    /* A frame that is not JavaScript's may be the builtin's own, unless a call is passing through.
     */
    if (!is_in_javascript && !is_entering)
        return v8_leaf_under_builtin(home, state, top);
    if (is_in_javascript)
        v8_note_live_offset(home, state);

    /* Where the return address is elsewhere, the leaf's own stands in until it is replaced. */
    if (!v8_follows_call(home, top))
        return is_in_javascript ? v8_return_to(state, state->registers.ip + 1) : WALKER_STEP_NATIVE;

    /* Baseline code calls a builtin to make its frame, so two calls may be without one. */
    uint64_t second = v8_stack_word(home, state->registers.sp + 8);
    bool is_in_prologue = is_entering && v8_follows_call(home, second);

    return v8_return_to(state, is_in_prologue ? second : top);
}

/* An epilogue is: mov rsp, rbp; pop rbp; cmp; jg; ret N. With more arguments than parameters it
 * goes on: pop r10; lea rsp; push r10; ret. A builtin with no frame starts it at the cmp. */
INLINE bool v8_is_leaving(uint64_t past, uint64_t code)
{
    return (past >> 48 == 0xe58b && (code & 0xff) == 0x5d) || past >> 40 == 0x5de58b ||
           (past & 0xff00ffffff00) == 0x83005de58b00 || (code & 0xfe) == 0xc2 ||
           (code & 0xffffff00ffffff) == 0xc2037f00f98348 || (code & 0xffffff) == 0xc2037f ||
           (code & 0xff00ffff) == 0x8d005a41;
}

INLINE bool v8_holds_return_address(uint64_t past, uint64_t code)
{
    return (past >> 48 == 0x5a41 && (code & 0xff00) == 0x8d00) || (code & 0xffffff) == 0xc35241;
}

INLINE uint32_t v8_leaf(struct walk_home *home, struct walk_state *state, uint64_t function)
{
    uint64_t ip = state->registers.ip;
    const struct v8_site *site = v8_read_site(home, ip - 1);
    uint64_t past = site->before;
    uint64_t code = site->after;
    uint64_t in_page = ip % ARCH_PAGE_BYTES;

    /* Code can start a mapping, and then what lies before it cannot be read. */
    if (!code && in_page < sizeof(past)) {
        code = v8_heap_word(home, ip);
        past = v8_heap_word(home, ip - in_page) << 8 << (56 - 8 * in_page);
    }

    bool has_pushed_fp = v8_has_pushed_fp(past, code);
    bool is_at_entry = has_pushed_fp || v8_is_at_entry(home, ip, code);
    uint64_t top_address = state->registers.sp + (has_pushed_fp ? 8 : 0);
    uint64_t top = v8_stack_word(home, top_address);
    bool is_leaving = v8_is_leaving(past, code);

    if (v8_holds_return_address(past, code)) {
        top = walk_sampled_register(home, V8_SCRATCH_REGISTER);
        top_address -= 8;
        is_leaving = true;
    }
    if (v8_is_builtin(home, ip)) {
        if (!(is_at_entry || is_leaving) || !v8_follows_call(home, top))
            return v8_builtin_leaf(home, state, function, top);
        state->registers.sp = top_address + 8;
        return v8_return_to(state, top);
    }

    bool is_half_made = state->registers.fp - state->registers.sp < -V8_FP_FUNCTION;

    if (is_half_made) {
        top_address = state->registers.fp + 8;
        top = v8_stack_word(home, top_address);
    } else if (!is_leaving && !is_at_entry && !v8_is_entering(home, state, function)) {
        return WALKER_STEP_NATIVE;
    }
    if (!v8_follows_call(home, top))
        return WALKER_STEP_NATIVE;

    /* A frame that was just left still lies below the stack pointer. The namer checks that the
     * code is this function's. */
    uint64_t callee = is_leaving ? v8_heap_word(home, top_address - 8 + V8_FP_FUNCTION)
                                 : walk_sampled_register(home, V8_FUNCTION_REGISTER);
    uint64_t shared = v8_is_object(callee) ? v8_shared_of(home, callee, ip) : 0;

    if (shared)
        v8_push(home, V8_COMPILED, shared, ip, 0);
    if (is_half_made)
        return WALKER_STEP_NATIVE;
    state->registers.sp = top_address + 8;
    return v8_return_to(state, top);
}
