/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The working memory of Ruby's walker, and how it finds the sampled thread's execution context. */
#pragma once

#include "runtime/heap_window.h"
#include "runtime/ruby/layout.h"
#include "runtime/thread_local.h"

#define RUBY_FRAMES_READ 32

/* A coroutine's two stacks share a mapping. A thread's may too, but then they end just below its
 * own block. The main thread has its VM stack in the heap. */
#define RUBY_COROUTINE_MAX_BYTES (64 << 20)
#define RUBY_THREAD_TOP_BYTES (512 << 10)

enum ruby_window_kind {
    RUBY_LOCALS,
    RUBY_METHODS,
    RUBY_DEFINITIONS,
    RUBY_OTHERS,
    RUBY_WINDOW_COUNT
};
_Static_assert(RUBY_WINDOW_COUNT <= HEAP_MAX_WINDOWS, "the windows fit");

struct RUBY_VIEW ruby_walk {
    uint64_t vm_stack;
    uint64_t next_frame;
    uint64_t frames_end;
    uint64_t coroutine_top; /* of the native stack, or 0 for a thread's own */
    uint32_t frames_read;   /* the bytes in ruby_scratch.frames */
    uint32_t frames_used;
    bool is_past_leaf;
    bool is_complete;
    bool has_yjit_frame;
};

struct RUBY_VIEW ruby_scratch {
    struct heap_window windows[RUBY_WINDOW_COUNT];
    uint8_t frames[(RUBY_FRAMES_READ + 2) * RUBY_FRAME_MAX_BYTES];
    uint64_t slots[RUBY_MAX_CONTEXT_SLOTS];
    uint8_t context[RUBY_CONTEXT_BYTES + sizeof(struct ruby_machine_stack)];
    struct ruby_environment environment;
    struct ruby_body body;
    struct ruby_object object;
    uint64_t tail[RUBY_TAIL_WORDS];
    uint64_t text_mark; /* what ruby_mark_text has found, or 0 */
    uint64_t method;    /* what ruby_find_method has found, or 0 */
    uint64_t method_mark;
    bool is_in_eval; /* an eval lies between the frame and that method */
    uint64_t word;
};

_Static_assert(sizeof(struct ruby_walk) <= sizeof(uint64_t[WALKER_STATE_WORDS]), "the state fits");
_Static_assert(sizeof(struct ruby_scratch) <= WALKER_BUFFER_BYTES, "the scratch space fits");

INLINE struct ruby_walk *ruby_walk(struct walk_home *home)
{
    return (struct ruby_walk *)walker_memory(home)->state;
}

INLINE struct ruby_scratch *ruby_scratch(struct walk_home *home)
{
    return (struct ruby_scratch *)walker_memory(home)->buffer;
}

INLINE bool ruby_is_pointer(uint64_t word)
{
    return word % sizeof(uint64_t) == 0 && word - ARCH_PAGE_BYTES < RUBY_METHOD_MASK;
}

/* Gives 0 where the read fails. */
INLINE uint64_t ruby_word(struct walk_home *home, uint64_t address)
{
    uint64_t *word = &ruby_scratch(home)->word;

    return walker_read(home, address, word, sizeof(*word)) ? *word : 0;
}

/* Only the thread with the lock collects. With several Ractors, which one that is is not known. */
INLINE bool ruby_is_collecting(struct walk_home *home, uint64_t context)
{
    const struct ruby_layout *layout = walker_layout(home);

    return layout->collector_flags &&
           (ruby_word(home, layout->collector_flags) & layout->collecting_mask) &&
           ruby_word(home, layout->running_context) == context &&
           (uint32_t)ruby_word(home, layout->ractor_count) == 1;
}

/* Returns whether `address` is the execution context of the native stack that was sampled. In the
 * middle of a switch between fibers, none is. */
WALKER_ROUTINE(ruby_enter_context, uint64_t address)
{
    WALKER_ENTER(false);

    const struct ruby_layout *layout = walker_layout(home);
    struct ruby_walk *walk = ruby_walk(home);
    uint8_t *bytes = ruby_scratch(home)->context;

    if (!ruby_is_pointer(address) || !walker_read(home, address, bytes, RUBY_CONTEXT_BYTES))
        return false;

    const struct ruby_context *context = (const void *)bytes;
    const struct ruby_machine_stack *machine =
        (const void *)(bytes + (walker_opaque(layout->context_machine) & (RUBY_CONTEXT_BYTES - 8)));
    uint64_t end = context->vm_stack + context->vm_stack_words * sizeof(uint64_t);

    if (machine->top - walk_sampled_register(home, ARCH_SP_REGISTER) >= machine->max_bytes ||
        context->vm_stack_words >> 32 || !ruby_is_pointer(context->vm_stack) ||
        context->frame - context->vm_stack >= end - context->vm_stack ||
        (end - context->frame) % layout->frame_bytes)
        return false;
    walk->vm_stack = context->vm_stack;
    walk->next_frame = context->frame;
    walk->frames_end = end - layout->frame_bytes; /* the outermost is a dummy */
    if (machine->top - context->vm_stack < RUBY_COROUTINE_MAX_BYTES &&
        walker_thread_pointer(home) - (machine->top > end ? machine->top : end) >=
            RUBY_THREAD_TOP_BYTES)
        walk->coroutine_top = machine->top;
    if (ruby_is_collecting(home, address))
        walker_push(home, (struct runtime_frame){.kind = RUBY_KIND_COLLECTOR});
    return true;
}

INLINE bool ruby_find_context(struct walk_home *home)
{
    const struct ruby_layout *layout = walker_layout(home);
    uint64_t *slots = ruby_scratch(home)->slots;
    uint64_t address = thread_local_address(home, &layout->context_slots);
    uint64_t count = walker_opaque(layout->context_slot_count);

    if (!address || count > RUBY_MAX_CONTEXT_SLOTS ||
        !walker_read(home, address, slots, count * sizeof(*slots)))
        return false;
    /* The linker puts the VM's variables behind those of most other code. */
    for (uint64_t tried = 1; tried <= RUBY_MAX_CONTEXT_SLOTS; tried++) {
        uint64_t index = walker_opaque(layout->context_slot_count - tried);

        if (index >= RUBY_MAX_CONTEXT_SLOTS)
            break;
        if (slots[index] && WALKER_CALL(ruby_enter_context, slots[index]))
            return true;
    }
    return false;
}
