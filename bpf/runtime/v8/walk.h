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

/* A walk that userspace finishes from a copy of the stack finds a heap that has moved on. */
#ifdef __bpf__
#define V8_IS_LATE false
#else
#define V8_IS_LATE true
#endif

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
#define V8_MIN_BUILTINS_BYTES (256 << 10)
#define V8_MAX_BUILTINS_BYTES (16 << 20)

/* Where a handler returns to, in each copy of the interpreter's entry:
 * mov r12, [rbp - 32]; mov r9d, [rbp - 36] */
#define V8_INTERPRETER_RESUMES 0xdc4d8b44e0658b4c

enum v8_window_kind {
    V8_FUNCTIONS,
    V8_SHAREDS,
    V8_SCRIPTS,
    V8_WINDOW_COUNT
};

#define V8_KNOWN_SHAREDS 1024

/* Only a full collection frees or moves a SharedFunctionInfo. So what was read of one is kept from
 * sample to sample, under a hash of its address, its isolate and that one's count of collections.
 */
struct __attribute__((may_alias)) v8_scratch {
    struct heap_window windows[V8_WINDOW_COUNT];
    uint64_t era; /* that hash without the address; 0 where the sample does not show the isolate */
    struct v8_known_shared {
        uint32_t tag;
        uint32_t identity;
    } known[V8_KNOWN_SHAREDS];
};
_Static_assert(sizeof(struct v8_scratch) <= WALKER_BUFFER_BYTES, "the scratch space fits");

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
    uint32_t identity; /* these two are from v8_read_shared */
    bool has_bytecode; /* a builtin has a number in its place, and its symbol names it */
};
_Static_assert(sizeof(struct v8_walk) <= 8 * WALKER_STATE_WORDS, "the state fits");

INLINE struct v8_walk *v8_walk(struct walk_home *home)
{
    return (struct v8_walk *)walker_memory(home)->state;
}

INLINE struct v8_scratch *v8_scratch(struct walk_home *home)
{
    return (struct v8_scratch *)walker_memory(home)->buffer;
}

/* 0 where it cannot be read. */
INLINE uint64_t v8_heap_word(struct walk_home *home, uint64_t address)
{
    struct v8_walk *walk = v8_walk(home);

    walker_read(home, address, &walk->word, sizeof(walk->word));
    return walk->word;
}

INLINE uint64_t v8_word_at(const uint64_t *words, uint64_t offset)
{
    return words[walker_opaque(offset) % HEAP_OBJECT_MAX_BYTES / sizeof(*words)];
}

/* Returns whether it could be read. */
WALKER_ROUTINE(v8_read_shared, uint64_t shared)
{
    WALKER_ENTER(false);

    const struct v8_walk_layout *layout = walker_layout(home);
    struct v8_walk *walk = v8_walk(home);
    uint64_t size = (layout->shared_identity + V8_TAG + sizeof(uint64_t)) % HEAP_OBJECT_MAX_BYTES;
    const uint64_t *words = heap_view(home, V8_SHAREDS, shared - V8_TAG, size);
    const uint64_t *script_id = 0;

    if (!words)
        return false;
    if (layout->script_id) {
        uint64_t script = v8_word_at(words, layout->shared_script + V8_TAG);

        script_id = heap_view(home, V8_SCRIPTS, script + layout->script_id, sizeof(*script_id));
    }
    walk->has_bytecode = v8_is_object(v8_word_at(words, layout->shared_data + V8_TAG));
    walk->identity = v8_identity(v8_word_at(words, layout->shared_identity + V8_TAG),
                                 !layout->script_id, script_id ? *script_id : 0);
    return true;
}

/* The function's SharedFunctionInfo, which has then been read; or 0. */
INLINE uint64_t v8_shared_of(struct walk_home *home, uint64_t function)
{
    const struct v8_walk_layout *layout = walker_layout(home);
    const uint64_t *word =
        heap_view(home, V8_FUNCTIONS, function + layout->function_shared, sizeof(*word));
    uint64_t shared = word ? *word : 0;

    if (!v8_is_object(shared))
        return 0;

    struct v8_walk *walk = v8_walk(home);
    uint64_t era = V8_IS_LATE ? 0 : v8_scratch(home)->era;
    uint64_t hash = v8_mix(era, shared);
    struct v8_known_shared *known =
        &v8_scratch(home)->known[walker_opaque(hash >> 22) % V8_KNOWN_SHAREDS];

    if (era && known->tag == hash >> 32) {
        walk->has_bytecode = true;
        walk->identity = known->identity;
        return shared;
    }
    if (!WALKER_CALL(v8_read_shared, shared))
        return 0;
    /* A function that has no bytecode may get some before the next collection. */
    if (era && walk->has_bytecode)
        *known = (struct v8_known_shared){(uint32_t)(hash >> 32), walk->identity};
    return shared;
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

/* `shared` is the last that was read. */
INLINE void v8_push(struct walk_home *home, enum v8_frame_kind kind, uint64_t shared,
                    uint64_t detail, uint64_t evidence)
{
    walker_push(home, (struct runtime_frame){.object = shared,
                                             .detail = detail,
                                             .check = v8_check(evidence, v8_walk(home)->identity),
                                             .kind = (uint8_t)kind,
                                             .flags = RUNTIME_FRAME_REPLACES});
}

INLINE void v8_push_running(struct walk_home *home, uint64_t shared, uint64_t address)
{
    const struct v8_site *site = v8_read_site(home, address);

    v8_push(home, V8_RUNNING, shared, address, v8_check(site->before, site->after));
}

INLINE bool v8_follows_call(struct walk_home *home, uint64_t address)
{
    if (address < ARCH_PAGE_BYTES || address >> 47 || (uint32_t)address == 0)
        return false;

    uint64_t before = v8_heap_word(home, address - sizeof(uint64_t));

    return (before >> 24 & 0xff) == 0xe8 ||     /* call rel32 */
           (before >> 48 & 0xf8ff) == 0xd0ff || /* call reg */
           (before >> 48 & 0xf8ff) == 0x10ff || /* call [reg] */
           (before >> 40 & 0xffff) == 0x14ff || /* call [reg + reg] */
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

INLINE uint32_t v8_builtin_leaf(struct walk_home *home, struct walk_state *state, uint64_t function,
                                uint64_t top)
{
    bool is_in_javascript = function && v8_shared_of(home, function) && v8_walk(home)->has_bytecode;
    bool is_entering = v8_is_entering(home, state, function);

    /* A frame that is not JavaScript's may be the builtin's own, unless a call is passing through.
     */
    if (!is_in_javascript && !is_entering)
        return WALKER_STEP_NATIVE;
    if (is_in_javascript && state->all_registers == REGISTERS_SAMPLED &&
        walk_sampled_register(home, V8_BYTECODE_REGISTER) ==
            v8_stack_word(home, state->registers.fp + V8_FP_BYTECODE))
        v8_walk(home)->live_offset = walk_sampled_register(home, V8_OFFSET_REGISTER);

    /* Where the return address is elsewhere, the leaf's own stands in until it is replaced. */
    if (!v8_follows_call(home, top))
        return is_in_javascript ? v8_return_to(state, state->registers.ip + 1) : WALKER_STEP_NATIVE;

    /* Baseline code calls a builtin to make its frame, so two calls may be without one. */
    uint64_t second = v8_stack_word(home, state->registers.sp + 8);
    bool is_in_prologue = is_entering && v8_follows_call(home, second);

    return v8_return_to(state, is_in_prologue ? second : top);
}

INLINE bool v8_is_at_return(uint64_t code)
{
    return (code & 0xfe) == 0xc2;
}

/* An epilogue is: mov rsp, rbp; pop rbp; cmp; jg; ret N. With more arguments than parameters it
 * goes on: pop r10; lea rsp; push r10; ret. */
INLINE bool v8_is_leaving(uint64_t past, uint64_t code)
{
    return (past >> 48 == 0xe58b && (code & 0xff) == 0x5d) || past >> 40 == 0x5de58b ||
           (past & 0xff00ffffff00) == 0x83005de58b00 || v8_is_at_return(code) ||
           (code & 0xff00ffff) == 0x8d005a41;
}

INLINE bool v8_holds_return_address(uint64_t past, uint64_t code)
{
    return (past >> 48 == 0x5a41 && (code & 0xff00) == 0x8d00) || (code & 0xffffff) == 0xc35241;
}

/* Generated code keeps its isolate in a register. Other code can hold anything there, which is
 * then unlikely to lead to the size of the builtins. It may also be in the middle of a collection.
 */
WALKER_ROUTINE(v8_read_isolate, uint64_t root, uint64_t is_generated)
{
    WALKER_ENTER(0);

    const struct v8_walk_layout *layout = walker_layout(home);
    struct v8_walk *walk = v8_walk(home);

    walker_read(home, root + layout->isolate_builtins, &walk->builtins, sizeof(walk->builtins));
    if (walk->builtins.bytes < V8_MIN_BUILTINS_BYTES ||
        walk->builtins.bytes > V8_MAX_BUILTINS_BYTES) {
        walk->builtins.bytes = 0;
    } else if (layout->isolate_collections && is_generated && !V8_IS_LATE) {
        uint32_t count = (uint32_t)v8_heap_word(home, root + layout->isolate_collections);

        v8_scratch(home)->era = v8_mix(v8_mix(root, walk->builtins.start), count);
    }
    return 0;
}

INLINE uint32_t v8_leaf(struct walk_home *home, struct walk_state *state, uint64_t function,
                        bool is_generated)
{
    const struct v8_walk_layout *layout = walker_layout(home);
    uint64_t ip = state->registers.ip;

    if (layout->isolate_builtins && state->all_registers == REGISTERS_SAMPLED)
        WALKER_CALL(v8_read_isolate, walk_sampled_register(home, V8_ROOT_REGISTER), is_generated);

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

    if (v8_is_builtin(home, ip)) {
        if (!(is_at_entry || v8_is_at_return(code)) || !v8_follows_call(home, top))
            return v8_builtin_leaf(home, state, function, top);
        state->registers.sp = top_address + 8;
        return v8_return_to(state, top);
    }

    bool is_half_made = state->registers.fp - state->registers.sp < -V8_FP_FUNCTION;
    bool is_leaving = v8_is_leaving(past, code);

    if (v8_holds_return_address(past, code)) {
        top = walk_sampled_register(home, V8_SCRATCH_REGISTER);
        top_address -= 8;
        is_leaving = true;
    }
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
    uint64_t shared = v8_is_object(callee) ? v8_shared_of(home, callee) : 0;

    if (shared)
        v8_push_running(home, shared, ip);
    if (is_half_made)
        return WALKER_STEP_NATIVE;
    state->registers.sp = top_address + 8;
    return v8_return_to(state, top);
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
    v8_push(home, V8_INTERPRETED, shared, offset, bytecode);
    return true;
}

INLINE void v8_push_function(struct walk_home *home, const struct walk_state *state,
                             uint64_t function)
{
    uint64_t address = walk_frame_address(state);
    uint64_t shared = v8_shared_of(home, function);

    if (!shared || v8_push_interpreted(home, state, shared) || !v8_walk(home)->has_bytecode)
        return;
    if (v8_is_builtin(home, address))
        v8_push(home, V8_IS_LATE ? V8_UNPROVEN : V8_FUNCTION, shared, 0, 0);
    else if (state->was_interrupted)
        v8_push_running(home, shared, address);
    else
        v8_push(home, V8_CALLING, shared, address, 0);
}

INLINE bool walker_begin(struct walk_home *home)
{
    heap_windows_begin(home, V8_WINDOW_COUNT);
    v8_scratch(home)->era = 0;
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

    if (V8_IS_LATE)
        heap_windows_begin(home, V8_WINDOW_COUNT);

    uint64_t function = v8_frame_function(home, &state->registers);

    if (state->was_interrupted) {
        uint32_t end = v8_leaf(home, state, function, rule->kind == RULE_NONE);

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
    bool is_builtin = v8_is_builtin(home, state->registers.ip);
    uint32_t end = walk_step(home, state, &no_rule, &function);

    /* No thread starts in a builtin: this is the root of a stack that WebAssembly switched to. */
    return end == STACK_WHOLE && is_builtin ? TRUNCATED_RUNTIME_PLACE : end;
}
