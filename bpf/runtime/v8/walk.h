/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* V8's frames on x86-64. All of its code keeps frame pointers and has no call frame information, so
 * the native walk finds the frames, and this says which function each one runs.
 *
 * Only the leaf needs more. Bytecode handlers and many builtins make no frame, and a function has
 * none in its first and last instructions: the frame pointer is then still the caller's. */
#pragma once

#include "runtime/heap_window.h"
#include "runtime/v8/frames.h"

#define WALKER_LAYOUT struct v8_walk_layout

/* DWARF numbers. */
#define V8_ARGUMENT_COUNT_REGISTER 0 /* rax */
#define V8_CONTEXT_REGISTER 4        /* rsi */
#define V8_FUNCTION_REGISTER 5       /* rdi */
#define V8_OFFSET_REGISTER 9
#define V8_SCRATCH_REGISTER 10
#define V8_BYTECODE_REGISTER 12
#define V8_ROOT_REGISTER 13

#define V8_MAX_ARGUMENTS 0xffff
#define V8_MIN_BYTECODE_OFFSET 32 /* it counts the array's header, which is longer */
#define V8_MAX_BYTECODE_OFFSET (1 << 24)
#define V8_MAX_BUILTINS_BYTES (16 << 20)

/* Where a handler returns to, in each copy of the interpreter's entry:
 * mov r12, [rbp - 32]; mov r9d, [rbp - 36] */
#define V8_INTERPRETER_RESUMES 0xdc4d8b44e0658b4c

struct v8_walk {
    /* An isolate may run its own copy of the builtins, placed in reach of short calls. */
    struct {
        uint64_t start;
        uint32_t bytes;
        uint32_t padding;
    } builtins;
    uint64_t interpreter_return;
    uint64_t live_offset; /* for the next frame: handlers store it only before they call */
    uint64_t word;
    struct v8_site site;
};
_Static_assert(sizeof(struct v8_walk) <= 8 * WALKER_STATE_WORDS, "the state fits");

INLINE struct v8_walk *v8_walk(struct walk_home *home)
{
    return (struct v8_walk *)walker_memory(home)->state;
}

/* 0 where it cannot be read. */
INLINE uint64_t v8_heap_word(struct walk_home *home, uint64_t address)
{
    struct v8_walk *walk = v8_walk(home);

    walker_read(home, address, &walk->word, sizeof(walk->word));
    return walk->word;
}

/* 0 where it cannot be read. A walk that userspace finishes has no window that it could trust. */
INLINE uint64_t v8_shared_of(struct walk_home *home, uint64_t function)
{
    const struct v8_walk_layout *layout = walker_layout(home);
#ifdef __bpf__
    const uint64_t *word = heap_view(home, 0, function + layout->function_shared, sizeof(*word));

    return word ? *word : 0;
#else
    return v8_heap_word(home, function + layout->function_shared);
#endif
}

INLINE uint64_t v8_stack_word(struct walk_home *home, uint64_t address)
{
    uint64_t word = 0;

    return walk_read_word(home, address, &word) ? word : 0;
}

INLINE const struct v8_site *v8_read_site(struct walk_home *home, uint64_t frame_address)
{
    struct v8_site *site = &v8_walk(home)->site;

    walker_read(home, v8_site_start(frame_address), site, sizeof(*site));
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

/* A function that is a builtin has a number in place of bytecode. Its symbol names it. */
INLINE bool v8_has_bytecode(struct walk_home *home, uint64_t shared)
{
    const struct v8_walk_layout *layout = walker_layout(home);

    return v8_is_object(v8_heap_word(home, shared + layout->shared_data));
}

INLINE void v8_push(struct walk_home *home, enum v8_frame_kind kind, uint64_t object,
                    uint64_t detail, uint32_t check)
{
    walker_push(home, (struct runtime_frame){.object = object,
                                             .detail = detail,
                                             .check = check,
                                             .kind = (uint8_t)kind,
                                             .flags = RUNTIME_FRAME_REPLACES});
}

INLINE void v8_push_running(struct walk_home *home, enum v8_frame_kind kind, uint64_t object,
                            uint64_t address)
{
    const struct v8_site *site = v8_read_site(home, address);

    v8_push(home, kind, object, address, v8_check(site->before, site->after));
}

INLINE bool v8_follows_call(struct walk_home *home, uint64_t address)
{
    if (address < ARCH_PAGE_BYTES || address >> 47 || (uint32_t)address == 0)
        return false;

    uint64_t before = v8_heap_word(home, address - sizeof(uint64_t));

    return (before >> 24 & 0xff) == 0xe8 ||     /* call rel32 */
           (before >> 48 & 0xf8ff) == 0xd0ff || /* call reg */
           (before >> 40 & 0xf8ff) == 0x50ff || /* call [reg + disp8] */
           (before >> 16 & 0xf8ff) == 0x90ff;   /* call [reg + disp32] */
}

/* Moves to the caller of a leaf that has no frame. */
INLINE uint32_t v8_return_to(struct walk_state *state, uint64_t address)
{
    state->registers.ip = address;
    state->all_registers = REGISTERS_LOST;
    state->was_interrupted = false;
    return STACK_UNFINISHED;
}

/* `code` starts at the leaf's instruction, and `past` ends before it. */
INLINE bool v8_has_pushed_fp(uint64_t past, uint64_t code)
{
    return past >> 56 == 0x55 && (code & 0xffffff) == 0xe58948; /* push rbp | mov rbp, rsp */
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

INLINE uint32_t v8_builtin_leaf(struct walk_home *home, struct walk_state *state, uint64_t function,
                                uint64_t top)
{
    const struct v8_walk_layout *layout = walker_layout(home);

    if (!function)
        return WALKER_STEP_NATIVE;

    uint64_t shared = v8_heap_word(home, function + layout->function_shared);

    if (!v8_is_object(shared) || !v8_has_bytecode(home, shared))
        return WALKER_STEP_NATIVE;
    if (state->all_registers == REGISTERS_SAMPLED &&
        walk_sampled_register(home, V8_BYTECODE_REGISTER) ==
            v8_stack_word(home, state->registers.fp + V8_FP_BYTECODE))
        v8_walk(home)->live_offset = walk_sampled_register(home, V8_OFFSET_REGISTER);

    /* Where the return address is elsewhere, the leaf's own stands in until it is replaced. */
    if (!v8_follows_call(home, top))
        return v8_return_to(state, state->registers.ip + 1);

    /* Baseline code calls a builtin to make its frame, so two calls may be without one. */
    uint64_t second = v8_stack_word(home, state->registers.sp + 8);
    bool is_in_prologue = v8_is_entering(home, state, function) && v8_follows_call(home, second);

    return v8_return_to(state, is_in_prologue ? second : top);
}

/* An epilogue is: mov rsp, rbp; pop rbp; cmp; jg; ret N. With more arguments than parameters it
 * goes on: pop r10; lea rsp; push r10; ret. */
INLINE bool v8_is_leaving(uint64_t past, uint64_t code)
{
    return (past >> 48 == 0xe58b && (code & 0xff) == 0x5d) || past >> 40 == 0x5de58b ||
           (past & 0xff00ffffff00) == 0x83005de58b00 || (code & 0xfe) == 0xc2 ||
           (code & 0xff00ffff) == 0x8d005a41;
}

INLINE bool v8_holds_return_address(uint64_t past, uint64_t code)
{
    return (past >> 48 == 0x5a41 && (code & 0xff00) == 0x8d00) || (code & 0xffffff) == 0xc35241;
}

INLINE uint32_t v8_leaf(struct walk_home *home, struct walk_state *state, uint64_t function)
{
    const struct v8_walk_layout *layout = walker_layout(home);
    struct v8_walk *walk = v8_walk(home);
    uint64_t ip = state->registers.ip;

    if (layout->isolate_builtins && state->all_registers == REGISTERS_SAMPLED) {
        walker_read(home, walk_sampled_register(home, V8_ROOT_REGISTER) + layout->isolate_builtins,
                    &walk->builtins, sizeof(walk->builtins));
        if (walk->builtins.bytes > V8_MAX_BUILTINS_BYTES)
            walk->builtins.bytes = 0;
    }

    const struct v8_site *site = v8_read_site(home, ip - 1);
    uint64_t past = site->before;
    uint64_t code = site->after;
    bool has_pushed_fp = v8_has_pushed_fp(past, code);
    uint64_t top = v8_stack_word(home, state->registers.sp + (has_pushed_fp ? 8 : 0));

    if (v8_is_builtin(home, ip))
        return v8_builtin_leaf(home, state, function, top);

    bool is_half_made = state->registers.fp - state->registers.sp < -V8_FP_FUNCTION;
    bool is_leaving = v8_is_leaving(past, code);

    if (v8_holds_return_address(past, code)) {
        top = walk_sampled_register(home, V8_SCRATCH_REGISTER);
        is_leaving = true;
    }
    if (is_half_made)
        top = v8_stack_word(home, state->registers.fp + 8);
    else if (!is_leaving && !has_pushed_fp && !v8_is_entering(home, state, function))
        return WALKER_STEP_NATIVE;
    if (!v8_follows_call(home, top))
        return WALKER_STEP_NATIVE;

    uint64_t callee = walk_sampled_register(home, V8_FUNCTION_REGISTER);
    uint64_t shared =
        v8_is_object(callee) ? v8_heap_word(home, callee + layout->function_shared) : 0;

    if (is_leaving || v8_is_object(shared))
        v8_push_running(home, is_leaving ? V8_EPILOGUE : V8_RUNNING, is_leaving ? top : shared, ip);
    return is_half_made ? WALKER_STEP_NATIVE : v8_return_to(state, top);
}

/* Returns false if the frame is not the interpreter's. */
INLINE bool v8_push_interpreted(struct walk_home *home, const struct walk_state *state,
                                uint64_t shared)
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
    walk->interpreter_return = address;
    if (walk->live_offset - 1 < V8_MAX_BYTECODE_OFFSET)
        offset = walk->live_offset;
    v8_push(home, V8_INTERPRETED, shared, offset, v8_check(bytecode, 0));
    return true;
}

INLINE void v8_push_function(struct walk_home *home, const struct walk_state *state,
                             uint64_t function)
{
    const struct v8_walk_layout *layout = walker_layout(home);
    uint64_t address = walk_frame_address(state);
    uint64_t shared = v8_shared_of(home, function);

    if (!v8_is_object(shared) || v8_push_interpreted(home, state, shared))
        return;

    bool is_builtin = v8_is_builtin(home, address);

    if ((is_builtin || !v8_walk(home)->builtins.bytes) && !v8_has_bytecode(home, shared))
        return;
    if (!is_builtin && state->was_interrupted) {
        v8_push_running(home, V8_RUNNING, shared, address);
        return;
    }
    if (!is_builtin) {
        v8_push(home, V8_CALLING, shared, address, 0);
        return;
    }

    uint64_t script = v8_heap_word(home, shared + layout->shared_script);
    uint32_t number = (uint32_t)v8_heap_word(home, shared + layout->shared_number);

    v8_push(home, V8_FUNCTION, shared, 0, v8_check(script, number));
}

INLINE bool walker_begin(struct walk_home *home)
{
    heap_windows_begin(home, 1);
    return false;
}

INLINE bool walker_next(struct walk_home *home)
{
    (void)home;
    return false;
}

INLINE uint32_t walker_step(struct walk_home *home, struct walk_state *state,
                            const struct unwind_rule *rule)
{
    /* A walk by frame pointers alone gives the second for every frame. */
    if (rule->kind != RULE_NONE && rule->kind != RULE_UNSUPPORTED)
        return WALKER_STEP_NATIVE;

    uint64_t function = v8_frame_function(home, &state->registers);

    if (state->was_interrupted) {
        uint32_t end = v8_leaf(home, state, function);

        if (end != WALKER_STEP_NATIVE)
            return end;
    }
    if (function)
        v8_push_function(home, state, function);
    v8_walk(home)->live_offset = 0;
    if (rule->kind != RULE_NONE)
        return WALKER_STEP_NATIVE;

    /* Taking the step here spares a second search for the rule. */
    struct unwind_rule no_rule = {.kind = RULE_NONE};

    return walk_step(home, state, &no_rule, &function);
}
