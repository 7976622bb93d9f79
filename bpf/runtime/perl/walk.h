/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Walks Perl's contexts, which are an array in each of a list of stacks. Blocks and loops have
 * contexts too, but only subs, and evals of strings and files, are frames. A context holds the
 * statement of its caller, so each gives the line of the next frame. */
#pragma once

#include "runtime/heap_pages.h"
#include "runtime/perl/layout.h"
#include "runtime/thread_local.h"

#define WALKER_LAYOUT struct perl_layout
#define WALKER_STEPS_RARELY

/* The contexts, and the heads and bodies of subs, are needed in turns. */
#define PERL_CONTEXT_SLOT 0
#define PERL_HEAD_SLOT(address) (1 + (address) / ARCH_PAGE_BYTES % 16 * 2)
#define PERL_BODY_SLOT(address) (2 + (address) / ARCH_PAGE_BYTES % 8 * 2)

/* Where the buffer holds any other object. */
#define PERL_OBJECT_AT sizeof(struct heap_pages)
_Static_assert(PERL_OBJECT_AT + PERL_INTERPRETER_READ_BYTES <= WALKER_WHOLE_BUFFER_BYTES,
               "the longest fits");

#define PERL_PLAIN_CONTEXTS_AT_ONCE 32
#define PERL_CONTEXTS_PER_TURN 8

/* Less than the 8 MiB that lie between two threads' stacks by default. */
#define PERL_NATIVE_STACK_BYTES (4 << 20)

/* As a statement: one of the compiler's, so that no code of the frame is running. */
#define PERL_COMPILING 1

typedef uint64_t __attribute__((may_alias)) perl_word;
typedef int32_t __attribute__((may_alias)) perl_int;

/* A context is counted before it is filled in, and until then has what an earlier one left. */
enum perl_position {
    PERL_BELOW_TOP,
    PERL_TOP, /* of one of the stacks */
    PERL_INNERMOST,
};

struct __attribute__((may_alias)) perl_walk {
    uint64_t interpreter;
    uint64_t statement; /* of the next frame; 0 where it is not known */
    uint64_t contexts;
    uint64_t contexts_left;
    uint64_t outer_stack;
    uint64_t position; /* of the next context: an enum perl_position */
};
_Static_assert(sizeof(struct perl_walk) <= 8 * WALKER_STATE_WORDS, "the state fits");

INLINE struct perl_walk *perl_walk(struct walk_home *home)
{
    return (struct perl_walk *)walker_memory(home)->state;
}

INLINE const void *perl_load(struct walk_home *home, uint64_t address, uint64_t size)
{
    uint8_t *object = &walker_memory(home)->buffer[PERL_OBJECT_AT];

    return address - ARCH_PAGE_BYTES < WALK_MAX_USER_ADDRESS &&
                   walker_read(home, address, object, size)
               ? object
               : 0;
}

/* `limit` is a power of two. */
INLINE uint64_t perl_word_in(const uint8_t *object, uint64_t at, uint64_t limit)
{
    return *(const perl_word *)&object[walker_opaque(at) & (limit - 8)];
}

/* The compiler's COP is a member of the interpreter. */
INLINE uint64_t perl_statement(struct walk_home *home, uint64_t address)
{
    const struct perl_layout *layout = walker_layout(home);

    return address - perl_walk(home)->interpreter < layout->interpreter_bytes ? PERL_COMPILING
                                                                              : address;
}

/* Starts the walk if this thread is running the interpreter: it then has the innermost JMPENV. */
WALKER_ROUTINE(perl_enter, uint64_t interpreter)
{
    WALKER_ENTER(false);

    const struct perl_offsets *at = &((const struct perl_layout *)walker_layout(home))->offsets;
    const uint8_t *members = perl_load(home, interpreter, PERL_INTERPRETER_READ_BYTES);
    struct perl_walk *walk = perl_walk(home);

    if (!members || perl_word_in(members, at->jump, PERL_INTERPRETER_READ_BYTES) -
                            walk_sampled_register(home, ARCH_SP_REGISTER) >=
                        PERL_NATIVE_STACK_BYTES)
        return false;
    walk->interpreter = interpreter;
    walk->statement =
        perl_statement(home, perl_word_in(members, at->statement, PERL_INTERPRETER_READ_BYTES));
    walk->outer_stack = perl_word_in(members, at->stack, PERL_INTERPRETER_READ_BYTES);
    return true;
}

INLINE bool walker_begin(struct walk_home *home)
{
    const struct perl_layout *layout = walker_layout(home);
    uint64_t depth = walk_entry_sp(home) - walk_sampled_register(home, ARCH_SP_REGISTER);

    heap_pages_forget(heap_pages(home));
    if ((layout->interpreter.offset || layout->interpreter.dtv_entry) &&
        WALKER_CALL(perl_enter, thread_local_word(home, &layout->interpreter)))
        return true;
    return depth < PERL_NATIVE_STACK_BYTES && WALKER_CALL(perl_enter, layout->first_interpreter);
}

/* Pushes the frame that is running the walk's statement. `check` is for PERL_KIND_SUB. */
WALKER_ROUTINE(perl_push, uint64_t kind, uint64_t object, uint64_t check, uint64_t flags)
{
    WALKER_ENTER(false);

    uint64_t statement = perl_walk(home)->statement;

    if (statement == PERL_COMPILING || kind == PERL_KIND_MARK)
        statement = 0;
    if (statement && kind != PERL_KIND_SUB) {
        const struct perl_op *op = perl_load(home, statement, sizeof(*op));

        check = op ? op->sequence : 0;
    }
    return walker_push(home, (struct runtime_frame){.object = object,
                                                    .detail = statement,
                                                    .check = (uint32_t)check,
                                                    .kind = (uint8_t)kind,
                                                    .flags = (uint8_t)flags});
}

/* Where the name cannot be read, the tag matches none. */
INLINE uint64_t perl_tag_glob(struct walk_home *home, uint64_t glob)
{
    const struct perl_value *head = perl_load(home, glob, sizeof(*head));
    const uint8_t *body = head ? perl_load(home, head->body, PERL_GLOB_STASH + 8) : 0;
    uint64_t stash = body ? *(const perl_word *)&body[PERL_GLOB_STASH] : 0;
    const perl_int *hash =
        body ? perl_load(home, *(const perl_word *)&body[PERL_GLOB_NAME] + PERL_KEY_HASH, 4) : 0;

    return glob | (hash ? PERL_NAME_TAG(stash, (uint32_t)*hash) : 2) << PERL_TAG_SHIFT;
}

enum perl_outcome {
    PERL_STOP,
    PERL_PUSHED,
    PERL_SKIPPED,
};

INLINE const struct perl_sub *perl_view_sub(struct walk_home *home, uint64_t address)
{
    const struct perl_value *head =
        heap_pages_view(home, PERL_HEAD_SLOT(address), address, sizeof(*head));

    return head && (uint8_t)head->flags == PERL_TYPE_SUB
               ? heap_pages_view(home, PERL_BODY_SLOT(head->body), head->body,
                                 sizeof(struct perl_sub))
               : 0;
}

INLINE bool perl_may_be_freed(const struct perl_sub *sub)
{
    uint32_t fleeting = PERL_CV_CLONED | PERL_CV_ANON | PERL_CV_UNIQUE | PERL_CV_OWNS_GLOB;

    return (sub->flags & fleeting) && !(sub->flags & PERL_CV_NAMED);
}

INLINE bool perl_is_running_eval(struct walk_home *home, uint64_t address)
{
    const struct perl_sub *sub = perl_view_sub(home, address);

    return sub && (sub->flags & PERL_CV_UNIQUE) && sub->depth > 0;
}

/* Only from when a context is filled in until it is emptied is its sub deeper than the context
 * remembers it. */
INLINE int perl_push_sub(struct walk_home *home, uint64_t address, int64_t former_depth,
                         uint64_t flags)
{
    const struct perl_sub *sub = perl_view_sub(home, address);

    if (!sub || sub->depth <= former_depth) {
        if (perl_walk(home)->position != PERL_BELOW_TOP || !address)
            return PERL_SKIPPED;
        walker_note_broken(home);
        return PERL_STOP;
    }

    bool may_be_freed = perl_may_be_freed(sub);
    uint64_t object = may_be_freed ? sub->glob : address;

    if (may_be_freed && (sub->flags & (PERL_CV_OWNS_GLOB | PERL_CV_ANON)) == PERL_CV_OWNS_GLOB)
        object = perl_tag_glob(home, object);
    return WALKER_CALL(perl_push, may_be_freed ? PERL_KIND_GLOB : PERL_KIND_SUB, object,
                       sub->sequence, flags)
               ? PERL_PUSHED
               : PERL_STOP;
}

/* Reads the context at `address`, and a page's worth of those below it. */
WALKER_ROUTINE(perl_read_contexts, uint64_t address)
{
    WALKER_ENTER(false);

    const struct perl_layout *layout = walker_layout(home);
    uint64_t below = heap_min(address - perl_walk(home)->contexts, ARCH_PAGE_BYTES);

    return address - below - ARCH_PAGE_BYTES < WALK_MAX_USER_ADDRESS &&
           heap_read_extent(home, heap_extent_in(heap_pages(home), PERL_CONTEXT_SLOT),
                            address - below, below + layout->offsets.context_bytes);
}

/* The context, until the next view of anything; or NULL. */
INLINE const uint8_t *perl_view_context(struct walk_home *home, uint64_t index)
{
    const struct perl_layout *layout = walker_layout(home);
    const struct heap_extent *extent = &heap_pages(home)->extents[PERL_CONTEXT_SLOT];
    uint64_t size = layout->offsets.context_bytes;
    uint64_t address = perl_walk(home)->contexts + index * size;

    if (address % sizeof(uint64_t) ||
        (!heap_extent_holds(extent, address, size) && !WALKER_CALL(perl_read_contexts, address)))
        return 0;
    return heap_extent_at(heap_pages(home), extent, address);
}

INLINE int64_t perl_former_depth(const uint8_t *context, const struct perl_offsets *at)
{
    uint64_t offset = walker_opaque(at->context_depth) & (PERL_CONTEXT_MAX_BYTES - 4);

    return *(const perl_int *)&context[offset];
}

/* The last op of a block in a sort or in a regular expression has no next, so a call there looks as
 * if C had made it. */
INLINE bool perl_is_in_called_block(struct walk_home *home)
{
    uint64_t left = perl_walk(home)->contexts_left;
    const uint8_t *outer = left ? perl_view_context(home, left - 1) : 0;
    uint8_t type = outer ? *outer & PERL_CONTEXT_TYPE_BITS : PERL_CONTEXT_EVAL;

    return type == PERL_CONTEXT_SORT ||
           (type == PERL_CONTEXT_SUB && (*outer & PERL_SUB_IS_IN_REGEX));
}

/* Takes the next context. Its argument is unused: a routine has at least one. */
WALKER_ROUTINE(perl_take_context, uint64_t unused)
{
    WALKER_ENTER(PERL_STOP);
    walker_opaque(unused);

    const struct perl_offsets *at = &((const struct perl_layout *)walker_layout(home))->offsets;
    struct perl_walk *walk = perl_walk(home);
    const uint8_t *context = perl_view_context(home, --walk->contexts_left);

    if (!context) {
        walker_note_broken(home);
        return PERL_STOP;
    }

    uint8_t bits = *context;
    uint8_t type = bits & PERL_CONTEXT_TYPE_BITS;
    bool is_sub = type == PERL_CONTEXT_SUB && !(bits & PERL_SUB_IS_FAKE);
    bool is_eval = type == PERL_CONTEXT_EVAL && (bits & PERL_EVAL_IS_REAL);

    /* A sort's is the first of its stack. That of a `for` loop has the same type while it is made.
     */
    bool is_called_block = (type == PERL_CONTEXT_SORT && !walk->contexts_left) ||
                           type == PERL_CONTEXT_DEFER || (type == PERL_CONTEXT_SUB && !is_sub);

    if (!is_sub && !is_eval && !is_called_block && type != PERL_CONTEXT_FORMAT) {
        walk->position = PERL_BELOW_TOP;
        return PERL_SKIPPED;
    }

    uint64_t caller =
        perl_statement(home, perl_word_in(context, at->context_caller, PERL_CONTEXT_MAX_BYTES));
    uint64_t sub = perl_word_in(context, at->context_sub, PERL_CONTEXT_MAX_BYTES);
    uint64_t eval =
        perl_word_in(context, at->context_sub + PERL_EVAL_SUB_DISTANCE, PERL_CONTEXT_MAX_BYTES);
    int64_t depth = perl_former_depth(context, at);
    uint64_t flags = 0;
    int outcome = PERL_PUSHED;

    if (is_called_block || (is_sub && (bits & PERL_SUB_IS_MULTICALL)))
        flags = RUNTIME_FRAME_IS_ENTRY | PERL_FRAME_MAY_REST;
    else if (!perl_word_in(context, at->context_return, PERL_CONTEXT_MAX_BYTES) &&
             !perl_is_in_called_block(home))
        flags = RUNTIME_FRAME_IS_ENTRY;

    /* A called block is a part of the next frame's code, so its statement is true of that frame,
     * also where the context is half made. */
    if (is_called_block && walk->position != PERL_BELOW_TOP && walk->statement > PERL_COMPILING)
        caller = walk->statement;

    /* Until its first statement starts, a callee's statement is still its caller's. */
    bool has_begun = walk->statement != caller;
    bool is_in_doubt = walk->position == PERL_INNERMOST && walk->statement != PERL_COMPILING;

    if (!has_begun)
        walk->statement = 0;
    if (is_sub)
        outcome = perl_push_sub(home, sub, depth, flags);
    else if (is_eval && is_in_doubt && !perl_is_running_eval(home, eval))
        outcome = PERL_SKIPPED;
    else if (is_eval || flags)
        outcome = WALKER_CALL(perl_push, is_eval ? PERL_KIND_EVAL : PERL_KIND_MARK, 0, 0, flags);
    walk->statement = outcome == PERL_SKIPPED && has_begun ? 0 : caller;
    walk->position = PERL_BELOW_TOP;
    return outcome;
}

/* Takes the next context, which is below the top, if it is a loop's or a block's, or that of a
 * lasting sub that Perl code has called. Otherwise it changes nothing. */
INLINE bool perl_take_plain_context(struct walk_home *home)
{
    const struct perl_offsets *at = &((const struct perl_layout *)walker_layout(home))->offsets;
    struct perl_walk *walk = perl_walk(home);
    const uint8_t *context = perl_view_context(home, walk->contexts_left - 1);

    if (!context)
        return false;
    if ((*context & (PERL_CONTEXT_TYPE_BITS | PERL_SUB_IS_MULTICALL | PERL_SUB_IS_FAKE)) !=
        PERL_CONTEXT_SUB)
        return (uint64_t)(*context & PERL_CONTEXT_TYPE_BITS) - 1 < PERL_CONTEXT_SUB - 1;
    if (!perl_word_in(context, at->context_return, PERL_CONTEXT_MAX_BYTES))
        return false;

    uint64_t caller = perl_word_in(context, at->context_caller, PERL_CONTEXT_MAX_BYTES);
    uint64_t address = perl_word_in(context, at->context_sub, PERL_CONTEXT_MAX_BYTES);
    int64_t former_depth = perl_former_depth(context, at);

    if (perl_statement(home, caller) != caller)
        return false;

    const struct perl_sub *sub = perl_view_sub(home, address);

    if (!sub || sub->depth <= former_depth || perl_may_be_freed(sub) ||
        !walker_push(home, (struct runtime_frame){address,
                                                  walk->statement == caller ? 0 : walk->statement,
                                                  sub->sequence, .kind = PERL_KIND_SUB}))
        return false;
    walk->statement = caller;
    return true;
}

/* It loops, because with the kernel's guards against speculation a call and its return cost as much
 * as such a context does. Its argument is unused. */
WALKER_ROUTINE(perl_take_plain_contexts, uint64_t unused)
{
    WALKER_ENTER(0);
    walker_opaque(unused);
#ifdef __bpf__
#pragma clang loop unroll(disable)
#endif
    for (int i = 0; i < PERL_PLAIN_CONTEXTS_AT_ONCE && perl_walk(home)->contexts_left; i++) {
        if (!perl_take_plain_context(home))
            break;
        perl_walk(home)->contexts_left--;
    }
    return 0;
}

INLINE bool perl_open_stack(struct walk_home *home)
{
    struct perl_walk *walk = perl_walk(home);
    const struct perl_stack *stack = perl_load(home, walk->outer_stack, sizeof(*stack));

    if (!stack || stack->top < -1 || stack->top > stack->capacity) {
        walker_note_broken(home);
        return false;
    }
    walk->position = walk->contexts ? PERL_TOP : PERL_INNERMOST;
    walk->contexts = stack->contexts;
    walk->contexts_left = (uint64_t)((int64_t)stack->top + 1);
    walk->outer_stack = stack->outer;
    return true;
}

INLINE bool walker_next(struct walk_home *home)
{
    struct perl_walk *walk = perl_walk(home);
    int outcome = PERL_SKIPPED;

    if (walk->position == PERL_BELOW_TOP && walk->contexts_left &&
        walk->statement != PERL_COMPILING)
        WALKER_CALL(perl_take_plain_contexts, 0);
    if (!walk->contexts_left && walk->outer_stack)
        return perl_open_stack(home);
    if (!walk->contexts_left) {
        if (walk->statement != PERL_COMPILING)
            WALKER_CALL(perl_push, PERL_KIND_MAIN, walk->interpreter, 0, RUNTIME_FRAME_IS_ENTRY);
        return false;
    }
    for (int i = 0; i < PERL_CONTEXTS_PER_TURN && outcome == PERL_SKIPPED && walk->contexts_left;
         i++)
        outcome = WALKER_CALL(perl_take_context, 0);
    return outcome != PERL_STOP;
}

INLINE uint32_t walker_step(struct walk_home *home, struct walk_state *state,
                            const struct unwind_rule *rule)
{
    (void)home, (void)state, (void)rule;
    return WALKER_STEP_NATIVE;
}
