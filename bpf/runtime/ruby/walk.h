/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Follows CRuby's control frames, from the one that runs. */
#pragma once

#include "runtime/ruby/context.h"
#include "runtime/ruby/yjit.h"

#define WALKER_LAYOUT struct ruby_layout
#define WALKER_STEPS_RARELY
#define WALKER_WATCHES_FRAMES

#define RUBY_MAX_NESTED_BLOCKS 16
#define RUBY_ENVIRONMENT_TAG 3
#define RUBY_METHODS_AT_ONCE 12
#define RUBY_BODY_OF_MAIN_SCRIPT 7 /* which is never freed */

/* The function with which a coroutine starts has a smaller frame than this. */
#define RUBY_ROOT_BYTES 256

/* One that has escaped to the heap, or lies far out, is read alone and leaves the window be. */
INLINE const struct ruby_environment *ruby_environment(struct walk_home *home, uint64_t address)
{
    const struct heap_window *locals = heap_window(home, RUBY_LOCALS);
    struct ruby_environment *copy = &ruby_scratch(home)->environment;

    address -= RUBY_ENVIRONMENT_BIAS;
    if (!ruby_is_pointer(address))
        return 0;
    if (heap_window_holds(locals, address, sizeof(*copy)))
        return heap_window_at(locals, address);
    return walker_read(home, address, copy, sizeof(*copy)) ? copy : 0;
}

INLINE const struct ruby_environment *ruby_frame_environment(struct walk_home *home,
                                                             uint64_t address)
{
    const struct ruby_walk *walk = ruby_walk(home);

    if (address - walk->vm_stack >= walk->frames_end - walk->vm_stack)
        return ruby_environment(home, address);
    address -= RUBY_ENVIRONMENT_BIAS;
    heap_window_expect_below(heap_window(home, RUBY_LOCALS), address);
    return heap_view(home, RUBY_LOCALS, address, sizeof(struct ruby_environment));
}

/* Gives 0 where the read fails. */
INLINE uint64_t ruby_serial(struct walk_home *home, uint64_t definition)
{
    uint64_t address = definition + __builtin_offsetof(struct ruby_definition, serial);
    const uint64_t *serial = heap_view(home, RUBY_DEFINITIONS, address, sizeof(*serial));

    return serial ? *serial : 0;
}

INLINE bool ruby_note_method(struct walk_home *home, uint64_t address,
                             const struct ruby_method *method)
{
    struct ruby_scratch *scratch = ruby_scratch(home);

    if ((method->flags & RUBY_MEMO_MASK) != RUBY_MEMO_METHOD)
        return false;
    scratch->method = address;
    scratch->method_mark = ruby_method_mark(method, ruby_serial(home, method->definition));
    return true;
}

/* Returns whether an environment's `scope` is a method entry, or stands in for one. */
WALKER_ROUTINE(ruby_take_method, uint64_t scope)
{
    WALKER_ENTER(false);

    const struct ruby_method *method = heap_view(home, RUBY_METHODS, scope, sizeof(*method));

    if (method && (method->flags & RUBY_MEMO_MASK) == RUBY_MEMO_SPECIAL_VARIABLES) {
        scope = method->defined_class;
        method = heap_view(home, RUBY_OTHERS, scope, sizeof(*method));
    }
    return method && ruby_note_method(home, scope, method);
}

/* Leaves the enclosing environment in the scratch. Returns whether there is one. */
WALKER_ROUTINE(ruby_read_outer, uint64_t outer)
{
    WALKER_ENTER(false);

    const struct ruby_environment *found =
        ruby_environment(home, outer & ~(uint64_t)RUBY_ENVIRONMENT_TAG);

    if (!found)
        return false;

    ruby_scratch(home)->environment = *found;
    ruby_scratch(home)->is_in_eval |= (found->flags & RUBY_MAGIC_MASK) == RUBY_MAGIC_EVAL;
    return found->flags & 1;
}

/* A block's method is that of the innermost enclosing environment that has one. */
INLINE void ruby_find_method(struct walk_home *home, uint64_t scope, uint64_t outer, uint64_t flags)
{
    struct ruby_scratch *scratch = ruby_scratch(home);
    struct heap_window *methods = heap_window(home, RUBY_METHODS);

    scratch->is_in_eval = (flags & RUBY_MAGIC_MASK) == RUBY_MAGIC_EVAL;

    /* The entries of one class lie together, so this often saves the call. */
    if (heap_window_holds(methods, scope, sizeof(struct ruby_method)) &&
        ruby_note_method(home, scope, heap_window_at(methods, scope))) {
        methods->last = scope;
        return;
    }
    scratch->method = scratch->method_mark = 0;
    for (int level = 0; level <= RUBY_MAX_NESTED_BLOCKS; level++) {
        if ((scope && WALKER_CALL(ruby_take_method, scope)) ||
            (flags & RUBY_ENVIRONMENT_IS_OUTERMOST) || !WALKER_CALL(ruby_read_outer, outer))
            return;
        scope = scratch->environment.scope;
        outer = scratch->environment.outer;
        flags = scratch->environment.flags;
    }
}

/* Marks a label or a path, which may be an array of it and the real path. */
WALKER_ROUTINE(ruby_mark_text, uint64_t address)
{
    WALKER_ENTER(0);

    const struct ruby_layout *layout = walker_layout(home);
    struct ruby_scratch *scratch = ruby_scratch(home);
    struct ruby_object *object = &scratch->object;

    scratch->text_mark = 0;
    if (!walker_read(home, address, object, sizeof(*object)))
        return 0;
    if ((object->flags & RUBY_TYPE_MASK) == RUBY_TYPE_ARRAY) {
        address = object->flags & RUBY_FLAG_EMBEDDING ? object->words[0]
                                                      : ruby_word(home, object->words[2]);
        if (!walker_read(home, address, object, sizeof(*object)))
            return 0;
    }

    struct ruby_text text = ruby_string_text(object, address, layout->has_small_slots);
    uint64_t len = walker_opaque(heap_at_most(text.len, RUBY_TAIL_BYTES));

    for (int i = 0; i < RUBY_TAIL_WORDS; i++)
        scratch->tail[i] = 0;
    if (len > RUBY_TAIL_BYTES ||
        (len && !walker_read(home, text.address + text.len - len, scratch->tail, len)))
        return 0;
    scratch->text_mark = ruby_text_mark(text.len, scratch->tail);
    return 0;
}

/* For what is not a method, whose entry would not tell it from a successor at its address. */
WALKER_ROUTINE(ruby_push_code, uint64_t iseq, uint64_t pc, uint64_t kind, uint64_t flags)
{
    WALKER_ENTER(false);

    struct ruby_scratch *scratch = ruby_scratch(home);
    struct ruby_body *body = &scratch->body;
    const struct ruby_iseq *head = heap_view(home, RUBY_OTHERS, iseq, sizeof(*head));
    struct runtime_frame frame = {.kind = (uint8_t)(kind | RUBY_KIND_CODE),
                                  .flags = (uint8_t)flags};

    if (head && walker_read(home, head->body, body, sizeof(*body))) {
        uint64_t index = (pc - body->code) / sizeof(uint64_t);

        frame.object = iseq;
        frame.detail = ruby_code_detail(scratch->method, index <= body->code_words ? index + 1 : 0);

        uint64_t mark = ruby_body_mark(scratch->method_mark, body);

        if (body->type == RUBY_BODY_OF_MAIN_SCRIPT)
            frame.kind &= (uint8_t)~RUBY_KIND_HAS_TEXT_MARK;
        if (frame.kind & RUBY_KIND_HAS_TEXT_MARK) {
            WALKER_CALL(ruby_mark_text, body->label);
            mark = ruby_mix(mark, scratch->text_mark);
            WALKER_CALL(ruby_mark_text, body->path);
            mark = ruby_mix(mark, scratch->text_mark);
        }
        frame.check = (uint32_t)mark;
    }
    return walker_push(home, frame);
}

INLINE bool ruby_push_method(struct walk_home *home, uint64_t pc, uint64_t kind, uint64_t flags)
{
    const struct ruby_scratch *scratch = ruby_scratch(home);

    return walker_push(home, (struct runtime_frame){.object = scratch->method,
                                                    .detail = pc,
                                                    .check = (uint32_t)scratch->method_mark,
                                                    .kind = (uint8_t)kind,
                                                    .flags = (uint8_t)flags});
}

INLINE const struct ruby_control_frame *ruby_unused_frame(struct walk_home *home)
{
    uint64_t offset =
        walker_opaque(ruby_walk(home)->frames_used) & (RUBY_FRAMES_READ * RUBY_FRAME_MAX_BYTES - 8);

    return (const void *)(ruby_scratch(home)->frames + offset);
}

INLINE const struct ruby_control_frame *ruby_next_frame(struct walk_home *home)
{
    const struct ruby_layout *layout = walker_layout(home);
    struct ruby_walk *walk = ruby_walk(home);
    uint8_t *frames = ruby_scratch(home)->frames;

    if (walk->frames_used == walk->frames_read) {
        uint64_t len = walker_opaque(heap_at_most(
            walk->frames_end - walk->next_frame, (uint64_t)RUBY_FRAMES_READ * layout->frame_bytes));

        if (len > RUBY_FRAMES_READ * RUBY_FRAME_MAX_BYTES ||
            !walker_read(home, walk->next_frame, frames, len))
            return 0;
        walk->frames_read = (uint32_t)len;
        walk->frames_used = 0;
    }

    const struct ruby_control_frame *frame = ruby_unused_frame(home);

    walk->frames_used += layout->frame_bytes;
    walk->next_frame += layout->frame_bytes;
    return frame;
}

/* RUBY_KIND_IS_COMPILED or 0. It also notes that YJIT is at work. */
INLINE uint64_t ruby_compiled_kind(struct walk_home *home, const struct ruby_control_frame *frame)
{
    const struct ruby_layout *layout = walker_layout(home);
    uint64_t last = walker_opaque(layout->frame_bytes - sizeof(uint64_t));

    if (!*(const uint64_t *)((const uint8_t *)frame + (last & (RUBY_FRAME_MAX_BYTES - 8))))
        return 0;
    ruby_walk(home)->has_yjit_frame = true;
    return RUBY_KIND_IS_COMPILED;
}

INLINE bool ruby_runs_bytecode(uint64_t magic)
{
    return magic == RUBY_MAGIC_METHOD || magic == RUBY_MAGIC_BLOCK || magic == RUBY_MAGIC_CLASS ||
           magic == RUBY_MAGIC_TOP || magic == RUBY_MAGIC_EVAL || magic == RUBY_MAGIC_RESCUE;
}

/* Returns whether to go on. */
INLINE bool ruby_push_frame(struct walk_home *home, const struct ruby_control_frame *frame)
{
    const struct ruby_environment *environment = ruby_frame_environment(home, frame->environment);
    struct ruby_walk *walk = ruby_walk(home);
    bool is_leaf = !walk->is_past_leaf;
    uint64_t flags = environment ? environment->flags : 0;
    uint64_t magic = flags & RUBY_MAGIC_MASK;

    walk->is_past_leaf = true;
    if (!environment || (magic != RUBY_MAGIC_C_METHOD && !ruby_runs_bytecode(magic))) {
        /* A frame may be shown in the context a few instructions before it is filled in. */
        if (is_leaf || magic == RUBY_MAGIC_C_BLOCK || magic == RUBY_MAGIC_DUMMY)
            return true;
        walker_note_broken(home);
        return false;
    }
    /* An extension's Init function is called under a frame that has no code. */
    if (magic == RUBY_MAGIC_TOP && !frame->pc)
        return true;
    ruby_find_method(home, environment->scope, environment->outer, flags);
    if (magic == RUBY_MAGIC_C_METHOD)
        return ruby_push_method(home, 0, RUBY_KIND_C_METHOD, 0);

    /* YJIT saves the pc only before a call. */
    uint64_t compiled = ruby_compiled_kind(home, frame);
    uint64_t pc = is_leaf && compiled ? 0 : frame->pc;
    uint64_t kind = compiled | is_leaf * RUBY_KIND_IS_RUNNING;
    uint64_t entry = flags & RUBY_FRAME_FINISHES ? RUNTIME_FRAME_IS_ENTRY : 0;

    if (magic == RUBY_MAGIC_METHOD && ruby_scratch(home)->method)
        return ruby_push_method(home, pc, kind | RUBY_KIND_METHOD, entry);
    if (flags & RUBY_FRAME_IS_DEFINED_METHOD)
        kind |= RUBY_KIND_IS_DEFINED_METHOD;
    /* A successor may have all the same addresses, and here no definition tells the two apart. */
    if (!ruby_scratch(home)->method || ruby_scratch(home)->is_in_eval)
        kind |= RUBY_KIND_HAS_TEXT_MARK;
    return WALKER_CALL(ruby_push_code, frame->iseq, pc, kind, entry);
}

/* Pushes the next callers for as long as they are methods of which all has been read. It loops,
 * because with the kernel's guards against speculation a return costs as much as such a frame. */
WALKER_ROUTINE(ruby_push_read_methods, uint64_t frame_bytes)
{
    WALKER_ENTER(0);

    struct ruby_walk *walk = ruby_walk(home);
    const struct heap_window *locals = heap_window(home, RUBY_LOCALS);
    struct heap_window *methods = heap_window(home, RUBY_METHODS);

#ifdef __bpf__
#pragma clang loop unroll(disable)
#endif
    for (int i = 0; i < RUBY_METHODS_AT_ONCE && walk->frames_used != walk->frames_read; i++) {
        const struct ruby_control_frame *frame = ruby_unused_frame(home);
        uint64_t address = frame->environment - RUBY_ENVIRONMENT_BIAS;

        if (address % sizeof(uint64_t) ||
            !heap_window_holds(locals, address, sizeof(struct ruby_environment)))
            break;

        const struct ruby_environment *environment = heap_window_at(locals, address);
        uint64_t scope = environment->scope;

        if ((environment->flags & (RUBY_MAGIC_MASK | RUBY_FRAME_FINISHES)) != RUBY_MAGIC_METHOD ||
            !heap_window_holds(methods, scope, sizeof(struct ruby_method)) ||
            !ruby_note_method(home, scope, heap_window_at(methods, scope)) ||
            !ruby_push_method(home, frame->pc, ruby_compiled_kind(home, frame) | RUBY_KIND_METHOD,
                              0))
            break;
        methods->last = scope;
        walk->frames_used += (uint32_t)frame_bytes;
        walk->next_frame += frame_bytes;
    }
    return 0;
}

INLINE bool walker_begin(struct walk_home *home)
{
    heap_windows_begin(home, RUBY_WINDOW_COUNT);
    return ruby_find_context(home);
}

INLINE bool walker_next(struct walk_home *home)
{
    const struct ruby_layout *layout = walker_layout(home);
    struct ruby_walk *walk = ruby_walk(home);

    if (walk->next_frame >= walk->frames_end) {
        walk->is_complete = true;
        return false;
    }

    const struct ruby_control_frame *frame = ruby_next_frame(home);

    if (!frame) {
        walker_note_broken(home);
        return false;
    }
    if (!ruby_push_frame(home, frame))
        return false;
    /* The window has more than one entry only where entries lie together. */
    if (heap_window(home, RUBY_METHODS)->len > sizeof(struct ruby_method))
        WALKER_CALL(ruby_push_read_methods, layout->frame_bytes);
    return true;
}

/* Nothing in a file says that a coroutine's first function has no caller. */
INLINE void walker_watch(struct walk_home *home, const struct walk_state *state)
{
    const struct ruby_walk *walk = ruby_walk(home);

    if (walk->coroutine_top - state->registers.sp - 1 < RUBY_ROOT_BYTES && walk->is_complete)
        walker_push(home, (struct runtime_frame){.kind = RUBY_KIND_ROOT});
}

INLINE uint32_t walker_step(struct walk_home *home, struct walk_state *state,
                            const struct unwind_rule *rule)
{
#ifndef __bpf__
    walker_watch(home, state);
#endif
    return rule->kind == RULE_NONE ? yjit_step(home, state) : WALKER_STEP_NATIVE;
}
