/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Follows the Zend engine's list of calls, from the one that runs. */
#pragma once

#include "runtime/heap_window.h"
#include "runtime/php/known_calls.h"
#include "runtime/thread_local.h"

#define WALKER_LAYOUT struct php_layout
#define WALKER_STEPS_RARELY

#define PHP_MAX_DELEGATORS 32
#define PHP_GENERATOR_MAX_BYTES 512
#define PHP_KNOWN_CALLS_AT_ONCE 24 /* about as many as a window holds */
#define PHP_MAX_FIBERS 16          /* that resume one another */

/* The JIT's buffer ends the shared memory that holds the instructions. */
#define PHP_MAX_SHARED_BYTES (8ULL << 30)

enum php_window_kind {
    PHP_CALLS,
    PHP_FUNCTIONS,
    PHP_OPS,
    PHP_NAMES,
    PHP_WINDOW_COUNT
};
_Static_assert(PHP_WINDOW_COUNT <= HEAP_MAX_WINDOWS, "the windows fit");
_Static_assert(PHP_FUNCTION_MAX_BYTES <= HEAP_OBJECT_MAX_BYTES, "a function fits");

enum php_text {
    PHP_TEXT_NAME,
    PHP_TEXT_SCOPE,
    PHP_TEXT_FILE,
    PHP_TEXT_COUNT
};

struct php_marked {
    uint64_t address;
    uint64_t mark;
    uint64_t is_by_address;
};

struct PHP_VIEW php_walk {
    uint64_t next_call;
    uint64_t generator; /* the next to be listed as a delegator */
    uint64_t delegator_count;
    uint64_t compiled_ops; /* the innermost user function's, if the JIT may have compiled them */
    uint64_t bailout;      /* the engine's jump buffer, on the native stack that runs PHP */
    uint64_t context;      /* that of the fiber whose first call comes next, or 0 */
    uint8_t fibers_known;  /* how many, from the innermost, have their resumer's stack pointer */
    uint8_t fibers_left;   /* by the native walk */
    bool has_met_fiber;
    bool is_past_leaf;
    bool is_past_user_function;
};

struct PHP_VIEW php_text_head {
    struct php_string string;
    uint64_t chunk[PHP_CHUNK_WORDS];
};

struct PHP_VIEW php_scratch {
    struct heap_window windows[PHP_WINDOW_COUNT];
    struct php_text_head head;
    struct php_marked texts[PHP_TEXT_COUNT]; /* the last frame's, which the next often shares */
    uint64_t delegators[PHP_MAX_DELEGATORS]; /* their calls, outermost first */
    uint64_t resumer_sps[PHP_MAX_FIBERS];
    uint64_t globals;
    uint64_t request; /* see php_request_key */
    uint64_t word;
};

_Static_assert(sizeof(struct php_walk) <= sizeof(uint64_t[WALKER_STATE_WORDS]), "the state fits");
_Static_assert(sizeof(struct php_scratch) <= WALKER_BUFFER_BYTES, "the scratch space fits");

INLINE struct php_walk *php_walk(struct walk_home *home)
{
    return (struct php_walk *)walker_memory(home)->state;
}

INLINE struct php_scratch *php_scratch(struct walk_home *home)
{
    return (struct php_scratch *)walker_memory(home)->buffer;
}

/* Gives 0 where the read fails. */
INLINE uint64_t php_word(struct walk_home *home, uint64_t address)
{
    uint64_t *word = &php_scratch(home)->word;

    return walker_read(home, address, word, sizeof(*word)) ? *word : 0;
}

INLINE const void *php_field(const struct php_function *function, uint64_t offset)
{
    return (const uint8_t *)function + (walker_opaque(offset) & (PHP_FUNCTION_MAX_BYTES - 4));
}

/* `head` is NULL where the string could not be read. */
INLINE void php_mark_string(struct walk_home *home, const struct php_text_head *head,
                            uint64_t string, struct php_marked *text)
{
    uint64_t *tail = php_scratch(home)->head.chunk;

    text->is_by_address = true;
    text->mark = text->address;
    if (!head)
        return;

    uint64_t mark = head->string.hash;
    uint64_t len = head->string.len;

    if (!mark) {
        mark = php_mix_chunk(len, head->chunk, len);
        if (len > PHP_CHUNK_BYTES) {
            if (!walker_read(home, string + sizeof(head->string) + len - PHP_CHUNK_BYTES, tail,
                             PHP_CHUNK_BYTES))
                return;
            mark = php_mix_chunk(mark, tail, PHP_CHUNK_BYTES);
        }
    }
    text->is_by_address = false;
    text->mark = mark;
}

WALKER_ROUTINE(php_mark_anew, uint64_t which)
{
    WALKER_ENTER(0);
    which = walker_opaque(which);
    if (which >= PHP_TEXT_COUNT)
        return 0;

    struct php_marked *text = &php_scratch(home)->texts[which];
    struct php_text_head *head = &php_scratch(home)->head;
    uint64_t string = text->address;

    if (which == PHP_TEXT_SCOPE)
        string = php_word(home, string + PHP_CLASS_NAME);
    php_mark_string(home, string && walker_read(home, string, head, sizeof(*head)) ? head : 0,
                    string, text);
    return 0;
}

INLINE void php_mark(struct walk_home *home, enum php_text which, uint64_t address)
{
    struct php_marked *text = &php_scratch(home)->texts[which];

    if (text->address == address)
        return;
    *text = (struct php_marked){.address = address};
    if (address && which == PHP_TEXT_NAME)
        php_mark_string(home, heap_view(home, PHP_NAMES, address, sizeof(struct php_text_head)),
                        address, text);
    else if (address)
        WALKER_CALL(php_mark_anew, which);
}

/* The JIT keeps its counters in a reserved slot, or else has replaced the first handler that runs.
 */
INLINE bool php_is_interpreted(struct walk_home *home, const struct php_function *function,
                               uint64_t ops)
{
    const struct php_layout *layout = walker_layout(home);
    const uint64_t *slots = php_field(function, layout->function_reserved);
    uint64_t taken = 0;

    for (int i = 0; i < PHP_RESERVED_SLOTS; i++)
        taken |= slots[i];
    if (taken)
        return false;

    const uint64_t *handler = heap_view(home, PHP_OPS, ops, PHP_FUNCTION_MAX_BYTES);

    if (!handler || !php_code_holds(&layout->engine, *handler))
        return false;
    handler = heap_view(home, PHP_OPS, ops + (uint64_t)function->argument_count * PHP_OP_BYTES,
                        PHP_OP_BYTES);
    return handler && php_code_holds(&layout->engine, *handler);
}

/* A caller has saved its instruction. The running function's is only in a register, which C code
 * may have borrowed and which the JIT does not keep up. Gives 0 where the line is not known. */
INLINE uint32_t php_line(struct walk_home *home, const struct php_function *function,
                         bool is_in_register, uint64_t opline)
{
    const struct php_layout *layout = walker_layout(home);
    uint64_t ops = *(const uint64_t *)php_field(function, layout->function_ops);
    uint64_t op_count = *(const uint32_t *)php_field(function, layout->function_op_count);
    struct php_walk *walk = php_walk(home);

    if (!walk->is_past_user_function && !php_is_interpreted(home, function, ops))
        walk->compiled_ops = ops;
    walk->is_past_user_function = true;
    if (!walk->is_past_leaf) {
        if (walk->compiled_ops || !is_in_register)
            return 0;
        opline = walk_sampled_register(home, ARCH_PHP_OPLINE_REGISTER);
    }
    if (opline - ops >= op_count * PHP_OP_BYTES || (opline - ops) % PHP_OP_BYTES)
        return 0;

    /* Opcache puts a function's instructions right behind it. */
    const struct heap_window *functions = heap_window(home, PHP_FUNCTIONS);
    const uint8_t *op = heap_window_holds(functions, opline, PHP_OP_BYTES)
                            ? heap_window_at(functions, opline)
                            : heap_view(home, PHP_OPS, opline, PHP_OP_BYTES);

    return op ? *(const uint32_t *)(op + PHP_OP_LINE) : 0;
}

INLINE const struct php_function *php_read_function(struct walk_home *home, uint64_t address)
{
    const struct php_layout *layout = walker_layout(home);
    uint64_t len = layout->function_reserved + PHP_RESERVED_SLOTS * sizeof(uint64_t);
    const struct php_function *function = heap_view(home, PHP_FUNCTIONS, address, len);

    if (function)
        return function;
    /* An internal function is shorter, and may end its mapping. */
    function = heap_view(home, PHP_FUNCTIONS, address, sizeof(*function));
    return function && function->type == PHP_INTERNAL_FUNCTION ? function : 0;
}

/* A fiber's first call links its list of calls to that of the code that resumed it. This finds that
 * code's native stack, if the fiber's own record names the call at `address`. */
WALKER_ROUTINE(php_meet_fiber, uint64_t address)
{
    WALKER_ENTER(0);

    const struct php_layout *layout = walker_layout(home);
    struct php_walk *walk = php_walk(home);
    uint64_t context = walk->context;
    uint64_t known = walker_opaque(walk->fibers_known);

    if (!walk->has_met_fiber && layout->fiber_start.len)
        context = php_word(home, php_scratch(home)->globals + layout->globals_context);
    walk->has_met_fiber = true;
    walk->context = 0;
    if (!context || known >= PHP_MAX_FIBERS ||
        php_word(home, context + layout->context_first_call) != address)
        return 0;
    walk->context = php_word(home, context + layout->context_resumer);
    php_scratch(home)->resumer_sps[known] = walk->context ? php_word(home, walk->context) : 0;
    walk->fibers_known = (uint8_t)(known + 1);
    return 0;
}

/* The request for which the call's function may be remembered, or 0. C code may call a copy of a
 * function that it has made on its own stack, as Closure::call does. */
INLINE uint64_t php_request_of(struct walk_home *home, const struct php_call *call)
{
    return call->info & PHP_CALL_TOP ? 0 : php_scratch(home)->request;
}

/* Gives the frame without its line. `request` is 0 for a function that is not to be remembered. */
INLINE struct runtime_frame php_mark_function(struct walk_home *home, uint64_t address,
                                              const struct php_function *function, uint64_t request)
{
    const struct php_layout *layout = walker_layout(home);
    const struct php_marked *texts = php_scratch(home)->texts;
    uint64_t key = php_call_key(request, address, 0);
    struct php_source source = {0};
    uint64_t mark;
    uint32_t line;

    if (request && php_recall(key, &mark, &line))
        return php_frame(address, mark, 0, 0);
    if (function->type != PHP_INTERNAL_FUNCTION)
        source = *(const struct php_source *)php_field(function, layout->function_source);
    php_mark(home, PHP_TEXT_NAME, function->name);
    php_mark(home, PHP_TEXT_SCOPE, function->name ? function->scope : 0);
    php_mark(home, PHP_TEXT_FILE, source.file);
    mark = php_function_mark(texts[PHP_TEXT_NAME].mark, texts[PHP_TEXT_SCOPE].mark,
                             texts[PHP_TEXT_FILE].mark, source.first_line, source.last_line);

    uint8_t kind = (uint8_t)(texts[PHP_TEXT_NAME].is_by_address * PHP_NAME_BY_ADDRESS |
                             texts[PHP_TEXT_SCOPE].is_by_address * PHP_SCOPE_BY_ADDRESS |
                             texts[PHP_TEXT_FILE].is_by_address * PHP_FILE_BY_ADDRESS);

    if (request && !kind)
        php_remember(key, mark, 0);
    return php_frame(address, mark, kind, 0);
}

/* Returns whether to go on. */
INLINE bool php_push_call(struct walk_home *home, uint64_t address, const struct php_call *call,
                          bool is_delegator)
{
    const struct php_layout *layout = walker_layout(home);
    const struct php_function *function = php_read_function(home, call->function);
    struct runtime_frame frame = php_frame(call->function, 0, PHP_FUNCTION_UNREAD, 0);
    bool is_user = true;
    bool is_in_register = layout->loop_has_registers && !php_walk(home)->is_past_user_function &&
                          walk_sampled_register(home, ARCH_PHP_CALL_REGISTER) == address;

    if (function) {
        is_user = function->type != PHP_INTERNAL_FUNCTION;
        /* One of these stands in for a missing constructor, and one is a fiber's first call. */
        if (!is_user && !function->name) {
            if (call->caller) /* Fiber::suspend cuts that link first */
                WALKER_CALL(php_meet_fiber, address);
            return true;
        }
        /* One without instructions only lends its file to the errors of an attribute. */
        if (is_user && !*(const uint64_t *)php_field(function, layout->function_ops))
            return true;

        bool is_lasting = is_user && function->name && !(function->flags & layout->transient_flags);
        uint64_t request = is_lasting ? php_request_of(home, call) : 0;
        bool is_caller = php_walk(home)->is_past_user_function;

        frame = php_mark_function(home, call->function, function, request);

        uint32_t line = is_user ? php_line(home, function, is_in_register, call->opline) : 0;

        frame.detail |= line;
        if (request && is_caller && line && !frame.kind)
            php_remember(php_call_key(request, call->function, call->opline),
                         php_frame_mark(&frame), line);
    }

    bool is_top = call->info & PHP_CALL_TOP;

    if (is_delegator)
        frame.flags = PHP_FRAME_WAITS;
    else if (is_user)
        frame.flags = is_top * RUNTIME_FRAME_IS_ENTRY | is_in_register * PHP_FRAME_IS_IN_REGISTER;
    else
        frame.flags = PHP_FRAME_IS_INTERNAL | is_top * PHP_FRAME_IS_CALLED_BY_C;
    return walker_push(home, frame);
}

/* Pushes the next callers for as long as they are known, and their calls have been read. It loops,
 * because with the kernel's guards against speculation a return costs as much as such a frame. */
WALKER_ROUTINE(php_push_known_calls, uint64_t request)
{
    WALKER_ENTER(0);

    struct php_walk *walk = php_walk(home);
    const struct heap_window *calls = heap_window(home, PHP_CALLS);

#ifdef __bpf__
#pragma clang loop unroll(disable)
#endif
    for (int i = 0; i < PHP_KNOWN_CALLS_AT_ONCE; i++) {
        if (walk->next_call % sizeof(uint64_t) ||
            !heap_window_holds(calls, walk->next_call, sizeof(struct php_call)))
            break;

        const struct php_call *call = heap_window_at(calls, walk->next_call);
        uint64_t mark;
        uint32_t line;

        if (call->info & PHP_CALL_TOP || !call->opline ||
            !php_recall(php_call_key(request, call->function, call->opline), &mark, &line) ||
            !walker_push(home, php_frame(call->function, mark, 0, line)))
            break;
        walk->next_call = call->caller;
    }
    return 0;
}

/* The generators that wait in `yield from` are not in the list of calls: a placeholder points to
 * the outermost, and each to the one that it waits for. The last is running, and was pushed. */
INLINE bool php_list_delegator(struct walk_home *home)
{
    const struct php_layout *layout = walker_layout(home);
    struct php_walk *walk = php_walk(home);
    uint64_t generator = walk->generator;

    walk->generator = php_word(home, generator + layout->generator_parent);
    if (!walk->generator)
        return true;

    uint64_t call = php_word(home, generator + layout->generator_call);
    uint64_t count = walker_opaque(walk->delegator_count);

    if (count >= PHP_MAX_DELEGATORS) {
        walker_note_broken(home);
        return false;
    }
    php_scratch(home)->delegators[count] = call;
    walk->delegator_count = count + (call != 0);
    return true;
}

/* The sampled thread's globals, or 0. A thread that has given its resources up still points to
 * them, and they may be another's by now, so their owner is checked. On arm64 a pthread_t lies a
 * little below the thread pointer. */
INLINE uint64_t php_find_globals(struct walk_home *home)
{
    const struct php_layout *layout = walker_layout(home);

    if (!layout->is_thread_safe)
        return layout->globals;

    uint64_t resources = thread_local_word(home, &layout->resources);

    if (!resources ||
        walker_thread_pointer(home) - php_word(home, resources + PHP_RESOURCES_THREAD) >=
            ARCH_PAGE_BYTES)
        return 0;
    return resources + layout->globals;
}

/* The time that tells this request from every other of its thread, or 0. A server that supplies the
 * time may give many requests the same, as Apache does with subrequests and internal redirects. A
 * module without a name is not the one in use: the program has a copy of the variable. */
INLINE uint64_t php_request_time(struct walk_home *home, uint64_t globals)
{
    const struct php_layout *layout = walker_layout(home);

    if (!layout->request_time)
        return 0;

    const struct php_server_module *server =
        heap_view(home, PHP_NAMES, layout->server_module, sizeof(*server));

    if (!server || !server->name || server->get_request_time)
        return 0;
    return php_word(home, globals - layout->globals + layout->request_time);
}

INLINE bool walker_begin(struct walk_home *home)
{
    const struct php_layout *layout = walker_layout(home);
    struct php_walk *walk = php_walk(home);
    uint64_t globals = php_find_globals(home);
    uint64_t call_offset = (uint64_t)layout->globals_call - layout->globals_bailout;

    if (!globals)
        return false;
    php_scratch(home)->globals = globals;
    heap_windows_begin(home, PHP_WINDOW_COUNT);
    for (int i = 0; i < PHP_TEXT_COUNT; i++)
        php_scratch(home)->texts[i] = (struct php_marked){0};

    const uint64_t *words = heap_view(home, PHP_NAMES, globals + layout->globals_bailout,
                                      call_offset + sizeof(uint64_t));

    if (!words)
        return false;
    walk->next_call = words[walker_opaque(call_offset) % PHP_FUNCTION_MAX_BYTES / sizeof(uint64_t)];

    /* A plain build's globals are the process's, but an extension may have threads. The one that
     * runs PHP has the engine's jump buffer on its stack. */
    walk->bailout = words[0];
    if (walk->bailout &&
        walk->bailout - walk_sampled_register(home, ARCH_SP_REGISTER) >= WALK_MAX_FRAME_BYTES)
        return false;

    uint64_t time = walk->next_call ? php_request_time(home, globals) : 0;

    php_scratch(home)->request = php_request_key(home, globals, time);
    return true;
}

INLINE bool walker_next(struct walk_home *home)
{
    const struct php_layout *layout = walker_layout(home);
    struct php_walk *walk = php_walk(home);

    if (walk->generator)
        return php_list_delegator(home);

    bool is_delegator = walk->delegator_count;
    uint64_t address = walk->next_call;

    if (is_delegator)
        address = php_scratch(home)
                      ->delegators[walker_opaque(--walk->delegator_count) % PHP_MAX_DELEGATORS];
    if (!address)
        return false;
    heap_window_expect_below(heap_window(home, PHP_CALLS), address);

    const struct php_call *call = heap_view(home, PHP_CALLS, address, sizeof(*call));

    if (!call) {
        walker_note_broken(home);
        return false;
    }

    /* The innermost user function has more to tell than its mark and line. */
    if (!is_delegator && walk->is_past_user_function && php_request_of(home, call)) {
        WALKER_CALL(php_push_known_calls, php_scratch(home)->request);
        if (walk->next_call != address)
            return walk->next_call;
    }
    if (!is_delegator)
        walk->next_call = call->caller;
    if (call->function) {
        if (!php_push_call(home, address, call, is_delegator))
            return false;
        walk->is_past_leaf = true;
    } else if (call->object + layout->generator_placeholder == address) {
        walk->generator = call->object;
    } else if (call->object && address - call->object < PHP_GENERATOR_MAX_BYTES) {
        walker_note_broken(home); /* a placeholder, in a generator of another layout */
        return false;
    }
    return walk->next_call || walk->generator || walk->delegator_count;
}

/* Goes from the root of a fiber's native stack to the switch that resumed it. */
INLINE uint32_t php_leave_fiber(struct walk_home *home, struct walk_state *state)
{
    const struct php_layout *layout = walker_layout(home);
    struct php_walk *walk = php_walk(home);
    uint64_t left = walker_opaque(walk->fibers_left);
    uint64_t leaf_sp = walk_sampled_register(home, ARCH_SP_REGISTER);
    struct frame_registers resumer;

    /* In the middle of a switch the engine's state is that of another stack. */
    if (left >= walk->fibers_known || left >= PHP_MAX_FIBERS ||
        (!left && walk->bailout - leaf_sp >= state->registers.sp - leaf_sp))
        return TRUNCATED_RUNTIME_PLACE;
#ifdef __bpf__
    uint64_t sp = php_scratch(home)->resumer_sps[left];
#else
    uint64_t sp = 0; /* a copy holds one stack */
#endif

    if (!sp || !walk_read_word(home, sp + layout->saved.fp, &resumer.fp) ||
        !walk_read_word(home, sp + layout->saved.extra, &resumer.extra) ||
        !walk_read_word(home, sp + layout->saved.return_address, &resumer.ip) ||
        !php_code_holds(&layout->fiber_switch, resumer.ip))
        return TRUNCATED_RUNTIME_PLACE;
    resumer.sp = sp + layout->saved.caller_sp;
    walk->fibers_left++;
    state->registers = resumer;
    state->all_registers = REGISTERS_LOST;
    state->was_interrupted = false;
    state->fp_is_trusted = false;
    return STACK_UNFINISHED;
}

/* The loop jumps into the JIT's code, which runs in the loop's own frame. So such a frame gets the
 * loop for its caller, at the same stack pointer, if the return address there bears that out. */
INLINE uint32_t walker_step(struct walk_home *home, struct walk_state *state,
                            const struct unwind_rule *rule)
{
    const struct php_layout *layout = walker_layout(home);
    uint64_t ops = php_walk(home)->compiled_ops;
    struct frame_registers *registers = &state->registers;
    uint64_t base = layout->loop_has_frame_pointer ? registers->fp : registers->sp;
    uint64_t return_address;
    bool is_called = false;

    if (!state->was_interrupted && php_code_holds(&layout->fiber_start, registers->ip))
        return php_leave_fiber(home, state);
    if (rule->kind != RULE_NONE || !ops || !layout->loop_body ||
        registers->ip - ops >= PHP_MAX_SHARED_BYTES ||
        php_code_holds(&layout->engine, registers->ip) || base - registers->sp >= ARCH_PAGE_BYTES ||
        !walk_read_word(home, base + layout->loop_return_offset, &return_address))
        return WALKER_STEP_NATIVE;
    for (int i = 0; i < PHP_LOOP_CALLERS; i++)
        is_called |= php_code_holds(&layout->loop_callers[i], walk_unsigned(return_address));
    if (!is_called)
        return WALKER_STEP_NATIVE;
    registers->ip = layout->loop_body;
    if (ARCH_HAS_LINK_REGISTER)
        state->fp_is_trusted = true; /* the loop's stack pointer follows from its frame record */
    state->all_registers = REGISTERS_LOST;
    state->was_interrupted = false;
    return STACK_UNFINISHED;
}
