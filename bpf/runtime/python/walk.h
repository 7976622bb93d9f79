/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Walks CPython's frames, which are linked from the thread's state.
 *
 * A state is the sampled thread's if it bears that thread's pthread_t, whoever holds the GIL. A
 * thread-local word usually leads straight to it. Failing that, the interpreters' lists are
 * searched, which works with any C library. A thread has a state in each interpreter that it has
 * entered, so where there are several, all lists are searched and all its states are walked.
 *
 * Each turn takes a batch of frames: it follows their links, reads what tells their code from any
 * that replaces it, and pushes them. */
#pragma once

#include "runtime/python/batch.h"
#include "runtime/python/machine.h"

#define WALKER_LAYOUT struct python_layout
#define WALKER_STEPS_RARELY
#define WALKER_WATCHES_FRAMES

/* Where the buffer holds a thread's state, past the batch. Its last word is for single words. */
#define PYTHON_OBJECT_AT sizeof(struct python_batch)
_Static_assert(PYTHON_OBJECT_AT + PYTHON_THREAD_MAX_BYTES < WALKER_BUFFER_BYTES, "it fits");

/* Fences and shims are not pushed, so the limit on pushes would not end a circle of them. */
#define PYTHON_MAX_LINKS (4 * RUNTIME_MAX_FRAMES)

/* No frame has these addresses. One follows the outermost, and one an unreadable link. */
#define PYTHON_FRAME_END 1
#define PYTHON_FRAME_BROKEN 2

/* The native walk's first read takes in at least this much, up to the end of the page. */
#define PYTHON_STACK_TOP_BYTES 1920

/* No call of the loop has a larger native frame. */
#define PYTHON_CALL_MAX_BYTES 65536

/* The records of two calls on one native stack are taken to be closer than this. */
#define PYTHON_CALLS_MAX_DISTANCE (1 << 20)

/* From 3.14 a frame's references carry tags. */
#define PYTHON_TAG_BITS 3ULL

struct __attribute__((may_alias)) python_walk {
    uint64_t frame; /* the next to read, or 0 during the search */
    uint64_t thread;
    uint64_t interpreter; /* the next to search */

    /* The lowest anchor so far (see PYTHON_KIND_CALL), until the native walk has passed it. */
    uint64_t anchor;

    /* 0 with one interpreter. Otherwise the next PYTHON_KIND_CALL's object, or just not 0. */
    uint64_t call;

    uint64_t links_followed;
    uint64_t cframe; /* in 3.11 and 3.12, the innermost call's record until its first batch */
};
_Static_assert(sizeof(struct python_walk) <= 8 * WALKER_STATE_WORDS, "the state fits");

INLINE struct python_walk *python_walk(struct walk_home *home)
{
    return (struct python_walk *)walker_memory(home)->state;
}

INLINE uint64_t python_word_at(struct walk_home *home, uint64_t at)
{
    return *(python_word *)&walker_memory(home)->buffer[at & (WALKER_BUFFER_BYTES - 8)];
}

/* `size` is 1 to `limit`, which is a power of two. The verifier has to see that. */
INLINE bool python_load(struct walk_home *home, uint64_t address, uint64_t at, uint64_t size,
                        uint64_t limit)
{
    return address - ARCH_PAGE_BYTES < WALK_MAX_USER_ADDRESS &&
           walker_read(home, address, &walker_memory(home)->buffer[at],
                       ((size - 1) & (limit - 1)) + 1);
}

INLINE uint64_t python_read_word(struct walk_home *home, uint64_t address)
{
    return python_load(home, address, WALKER_BUFFER_BYTES - 8, 8, 8)
               ? python_word_at(home, WALKER_BUFFER_BYTES - 8)
               : 0;
}

/* For a word that may be on the native stack. Near its top, the read that the native walk is about
 * to make will do. */
INLINE uint64_t python_read_local(struct walk_home *home, uint64_t address)
{
    uint64_t sp = walk_sampled_register(home, ARCH_SP_REGISTER);
    uint64_t word;

    if (address - sp < PYTHON_STACK_TOP_BYTES && (address ^ sp) < ARCH_PAGE_BYTES &&
        walk_read_word(home, sp, &word) && walk_read_word(home, address, &word))
        return word;
    return python_read_word(home, address);
}

/* Before 3.11 there is no anchor. On arm64 the top of the stack stands in for one, only so that a
 * walk by frame pointers is noted. */
INLINE bool python_has_stand_in_anchor(struct walk_home *home)
{
    const struct python_layout *layout = walker_layout(home);

    return layout->frames == PYTHON_FRAMES_OBJECTS && ARCH_HAS_LINK_REGISTER;
}

INLINE void python_note_anchor(struct python_walk *walk, uint64_t anchor)
{
    if (anchor - 1 < walk->anchor - 1)
        walk->anchor = anchor;
}

INLINE bool python_is_fence(struct walk_home *home, uint64_t frame)
{
    const struct python_layout *layout = walker_layout(home);

    return (uint8_t)python_read_word(home, frame + layout->offsets.frame_entry_mark) ==
           layout->fence_owner;
}

/* For 3.12: the current frame of the call before the one that has this record, or 0. */
INLINE uint64_t python_outer_frame(struct walk_home *home, uint64_t cframe)
{
    const struct python_offsets *offsets = python_offsets(home);
    uint64_t outer = python_read_word(home, cframe + offsets->cframe_previous);

    if (outer - cframe - 1 >= PYTHON_CALLS_MAX_DISTANCE)
        return 0;
    return python_read_word(home, outer + offsets->cframe_frame);
}

/* For 3.12 near the loop's start. Once a call is linked, its fence leads to the current frame of
 * the call before it. Until then the fence holds whatever was on the stack, so the walk starts at
 * that frame instead. Its anchor shows later whether it does belong to a call of the loop. */
WALKER_ROUTINE(python_skip_unlinked_call, uint64_t cframe)
{
    WALKER_ENTER(0);

    const struct python_offsets *offsets = python_offsets(home);
    struct python_walk *walk = python_walk(home);
    uint64_t caller = python_outer_frame(home, cframe);
    uint64_t fence = walk->frame;

    if (!python_is_fence(home, fence))
        fence = python_read_word(home, fence + offsets->frame_previous);
    if (caller && python_is_fence(home, fence) &&
        caller != python_read_word(home, fence + offsets->frame_previous))
        walk->frame = caller;
    return 0;
}

/* Starts the walk if the state is this thread's and runs code. Returns the next state in its list.
 */
INLINE uint64_t python_try_thread(struct walk_home *home, uint64_t thread)
{
    const struct python_layout *layout = walker_layout(home);
    const struct python_offsets *offsets = &layout->offsets;

    if (!python_load(home, thread, PYTHON_OBJECT_AT, layout->thread_bytes, PYTHON_THREAD_MAX_BYTES))
        return 0;
    if (python_is_thread(python_word_at(home, PYTHON_OBJECT_AT + offsets->thread_id),
                         walker_thread_pointer(home))) {
        struct python_walk *walk = python_walk(home);
        uint64_t link = python_word_at(home, PYTHON_OBJECT_AT + offsets->thread_frame);

        walk->frame =
            layout->has_cframe ? python_read_local(home, link + offsets->cframe_frame) : link;
        walk->cframe = layout->has_cframe ? link : 0;
        if (walker_sampled_ip(home) - layout->loop_start < PYTHON_LINKING_BYTES &&
            layout->has_cframe && layout->frames == PYTHON_FRAMES_FENCED)
            WALKER_CALL(python_skip_unlinked_call, link);
        if (walk->frame && python_has_stand_in_anchor(home))
            walk->anchor = walk_sampled_register(home, ARCH_SP_REGISTER);
        if (walk->frame && layout->frames == PYTHON_FRAMES_FLAGGED) {
            python_note_anchor(walk, link);
            walk->call = walk->call ? link : 0;
        }
    }
    return python_word_at(home, PYTHON_OBJECT_AT + offsets->thread_next);
}

INLINE bool python_search(struct walk_home *home)
{
    const struct python_layout *layout = walker_layout(home);
    struct python_walk *walk = python_walk(home);

    if (!walk->thread) {
        walk->thread =
            python_read_word(home, walk->interpreter + layout->offsets.interpreter_threads);
        walk->interpreter =
            python_read_word(home, walk->interpreter + layout->offsets.interpreter_next);
    }
    walk->thread = python_try_thread(home, walk->thread);
    return walk->frame | walk->thread | walk->interpreter;
}

/* From 3.11 most frames are on a stack of their own, each above its caller. Before, they are
 * objects, and it takes two that are close together to make a wider read worth its cost. */
INLINE const uint8_t *python_view_frame(struct walk_home *home, uint64_t address)
{
    const struct python_layout *layout = walker_layout(home);
    struct python_span *span = python_span(home);

    if (address % sizeof(uint64_t))
        return 0;
    if (python_span_reaches(span, address))
        return python_span_at(span, address);

    uint64_t start = address - address % ARCH_PAGE_BYTES;
    uint64_t end = address + layout->frame_bytes;

    if (layout->frames == PYTHON_FRAMES_OBJECTS) {
        if (address - span->start + ARCH_PAGE_BYTES >= 3 * ARCH_PAGE_BYTES)
            start = address;
        else if (end < start + ARCH_PAGE_BYTES)
            end = start + ARCH_PAGE_BYTES;
    }
    if (!python_span_read(home, start, end - start, 0, layout->frame_bytes))
        return 0;
    return python_span_at(span, address);
}

INLINE void python_note_code(struct walk_home *home, const uint8_t *frame, uint64_t index,
                             uint8_t mark)
{
    const struct python_layout *layout = walker_layout(home);
    const struct python_offsets *offsets = &layout->offsets;
    struct python_batch *batch = python_batch(home);
    struct python_item *item = &batch->items[index];
    uint64_t code = python_word_in(frame, offsets->frame_code) & ~PYTHON_TAG_BITS;

    batch->span.addresses[PYTHON_CODES + index] = code;
    item->kind = PYTHON_ITEM_CODE;
    if (layout->frames == PYTHON_FRAMES_OBJECTS) {
        item->detail = python_detail(python_word_in(frame, offsets->frame_globals),
                                     python_int_in(frame, offsets->frame_instruction));
        item->flags = RUNTIME_FRAME_IS_ENTRY;
    } else {
        item->detail =
            python_word_in(frame, offsets->frame_instruction) - code - offsets->code_instructions;
        /* The flag of 3.11 is a bool. */
        item->flags = (mark & layout->entry_mask) * RUNTIME_FRAME_IS_ENTRY;
    }
}

/* Adds the next frame to the batch, and returns whether another may follow there. */
INLINE bool python_follow_link(struct walk_home *home, uint64_t index)
{
    const struct python_layout *layout = walker_layout(home);
    struct python_walk *walk = python_walk(home);
    struct python_batch *batch = python_batch(home);
    const uint8_t *frame = python_view_frame(home, walk->frame);

    if (!frame) {
        walk->frame = PYTHON_FRAME_BROKEN;
        return false;
    }

    uint8_t mark = frame[walker_opaque(layout->offsets.frame_entry_mark) % PYTHON_OBJECT_MAX_BYTES];

    if (layout->frames == PYTHON_FRAMES_FENCED && mark >= layout->fence_owner) {
        batch->span.addresses[PYTHON_CODES + index] = 0;
        batch->items[index].detail = walk->frame;
        batch->items[index].kind = PYTHON_ITEM_FENCE;
        if (index)
            batch->items[python_list_index(index - 1)].flags = RUNTIME_FRAME_IS_ENTRY;
    } else if (index < PYTHON_BATCH_ITEMS - 1) {
        python_note_code(home, frame, index, mark);
    } else {
        /* The last place is kept for a fence, which has to be with the frame before it. */
        return false;
    }
    batch->count = index + 1;
    walk->frame = python_word_in(frame, layout->offsets.frame_previous) ?: PYTHON_FRAME_END;
    return walk->frame != PYTHON_FRAME_END;
}

WALKER_ROUTINE(python_fill_batch, uint64_t unused)
{
    WALKER_ENTER(0);

    struct python_batch *batch = python_batch(home);

    /* Otherwise clang leaves the argument's register unset, which the verifier may refuse. */
    walker_opaque(unused);
    batch->count = 0;
    python_span_clear(&batch->span);
    PYTHON_ROLLED
    for (uint64_t index = 0; index < PYTHON_BATCH_ITEMS; index++) {
        if (!python_follow_link(home, index))
            break;
    }
    if (batch->count < PYTHON_LIST_LEN)
        batch->span.addresses[PYTHON_CODES + python_list_index(batch->count)] = 0;
    return 0;
}

/* From 3.12 frames end in a fence, unless the first is a generator's that is yielding: it loses its
 * link a few instructions before it stops being current. Any other frames of its call are then out
 * of reach. 3.12 still leads to the calls before, so there the call is closed with a gap. */
WALKER_ROUTINE(python_check_end, uint64_t count)
{
    WALKER_ENTER(0);

    struct python_walk *walk = python_walk(home);
    struct python_batch *batch = python_batch(home);

    if (batch->items[python_list_index(count - 1)].kind == PYTHON_ITEM_FENCE)
        return 0;

    uint64_t caller = count == 1 && walk->cframe ? python_outer_frame(home, walk->cframe) : 0;

    walk->frame = caller ?: PYTHON_FRAME_BROKEN;
    if (caller) {
        batch->items[0].flags = RUNTIME_FRAME_IS_ENTRY | RUNTIME_FRAME_LACKS_CALLER;
        batch->items[1] = (struct python_item){.detail = walk->cframe, .kind = PYTHON_ITEM_FENCE};
        batch->span.addresses[PYTHON_CODES + 2] = 0;
        batch->count = 2;
    }
    return 0;
}

WALKER_ROUTINE(python_push_mark, uint64_t kind, uint64_t object)
{
    WALKER_ENTER(false);
    return walker_push(home, (struct runtime_frame){.object = object, .kind = (uint8_t)kind});
}

/* For a fence, and where there are several interpreters, for a frame that is an entry. It pushes
 * for itself: a further call would put an event's program past the 8 that older kernels allow. */
WALKER_ROUTINE(python_end_call, uint64_t index)
{
    WALKER_ENTER(false);

    const struct python_layout *layout = walker_layout(home);
    struct python_walk *walk = python_walk(home);
    struct python_batch *batch = python_batch(home);
    const struct python_item *item = &batch->items[python_list_index(index)];
    bool is_last = index + 1 == batch->count && walk->frame == PYTHON_FRAME_END;
    uint64_t anchor = walk->call;

    if (item->kind == PYTHON_ITEM_FENCE) {
        bool has_frames =
            index && batch->items[python_list_index(index - 1)].kind == PYTHON_ITEM_CODE;

        /* From 3.15 a thread state holds a last fence, which stands for no call. */
        if (is_last && !has_frames)
            return true;
        python_note_anchor(walk, item->detail);
        if (!anchor && has_frames)
            return true;
        anchor = anchor ? item->detail : 0;
    } else if (layout->frames == PYTHON_FRAMES_FLAGGED) {
        walk->call = python_read_word(home, anchor + layout->offsets.cframe_previous) ?: anchor;
    } else if (layout->frames == PYTHON_FRAMES_FENCED || !is_last) {
        return true;
    }
    return walker_push(home, (struct runtime_frame){.object = anchor, .kind = PYTHON_KIND_CALL});
}

/* Returns whether there was room. */
INLINE bool python_push_item(struct walk_home *home, uint64_t index)
{
    const struct python_batch *batch = python_batch(home);
    const struct python_item *item = &batch->items[index];

    if (item->kind == PYTHON_ITEM_SHIM)
        return true;
    if (item->kind == PYTHON_ITEM_CODE) {
        struct runtime_frame frame = {.object = batch->span.addresses[PYTHON_CODES + index],
                                      .detail = item->detail,
                                      .check = python_item_check(batch, index),
                                      .flags = item->flags};

        if (!walker_push(home, frame))
            return false;
        if (!python_walk(home)->call || !item->flags)
            return true;
    }
    return WALKER_CALL(python_end_call, index);
}

WALKER_ROUTINE(python_push_batch, uint64_t count)
{
    WALKER_ENTER(false);
    PYTHON_ROLLED
    for (uint64_t index = 0; index < PYTHON_BATCH_ITEMS && index < walker_opaque(count); index++) {
        if (!python_push_item(home, index))
            return false;
    }
    return true;
}

INLINE bool walker_begin(struct walk_home *home)
{
    const struct python_layout *layout = walker_layout(home);
    struct python_walk *walk = python_walk(home);
    uint64_t pointer = walker_thread_pointer(home);
    uint64_t newest = python_read_word(home, layout->interpreters);

    if (newest != layout->main_interpreter)
        walk->call = newest;
    else if (layout->first_state && python_is_thread(layout->first_pthread, pointer))
        python_try_thread(home, layout->first_state);
    else if (layout->state_slot)
        python_try_thread(home, python_read_word(home, pointer + (uint64_t)layout->state_slot));
    if (!walk->frame)
        walk->interpreter = newest;
    return walk->frame | walk->interpreter;
}

INLINE bool walker_next(struct walk_home *home)
{
    const struct python_layout *layout = walker_layout(home);
    struct python_walk *walk = python_walk(home);
    struct python_batch *batch = python_batch(home);

    if (!walk->frame)
        return python_search(home);
    WALKER_CALL(python_fill_batch, 0);
    if (walk->frame == PYTHON_FRAME_END && layout->frames == PYTHON_FRAMES_FENCED)
        WALKER_CALL(python_check_end, batch->count);
    walk->cframe = 0;
    python_read_batch(home);
    if (!WALKER_CALL(python_push_batch, batch->count))
        return false;
    walk->links_followed += batch->count;
    if (walk->frame == PYTHON_FRAME_BROKEN || walk->links_followed > PYTHON_MAX_LINKS) {
        walker_note_broken(home);
        return false;
    }
    if (walk->frame != PYTHON_FRAME_END)
        return true;

    /* With several interpreters, the search goes on for further states of this thread. */
    walk->frame = 0;
    return walk->call && (walk->thread | walk->interpreter);
}

INLINE void walker_watch(struct walk_home *home, const struct walk_state *state)
{
    struct python_walk *walk = python_walk(home);

    if (state->registers.sp - walk->anchor - 1 >= PYTHON_CALL_MAX_BYTES)
        return;
    walk->anchor = 0;

    /* After a step by the frame pointer, arm64 has only a bound for the stack pointer. */
    bool is_in_doubt = ARCH_HAS_LINK_REGISTER && state->fp_is_trusted;

    if (is_in_doubt || !python_has_stand_in_anchor(home))
        WALKER_CALL(python_push_mark, PYTHON_KIND_PAST_ANCHOR, is_in_doubt);
}

/* Marks trampolines, and steps over the older kind, which keeps no frame pointer. */
INLINE uint32_t walker_step(struct walk_home *home, struct walk_state *state,
                            const struct unwind_rule *rule)
{
    const struct python_layout *layout = walker_layout(home);
    struct frame_registers *registers = &state->registers;

    walker_watch(home, state);
    if (rule->kind != RULE_NONE || state->was_interrupted || layout->frames != PYTHON_FRAMES_FENCED)
        return WALKER_STEP_NATIVE;

    enum python_trampoline trampoline =
        python_trampoline_of(python_read_word(home, registers->ip - PYTHON_CALL_BYTES));

    if (trampoline != PYTHON_TRAMPOLINE_NONE)
        WALKER_CALL(python_push_mark, PYTHON_KIND_TRAMPOLINE, 0);
    if (trampoline != PYTHON_TRAMPOLINE_BARE)
        return WALKER_STEP_NATIVE;
    if (!walk_read_word(home, registers->sp + sizeof(uint64_t), &registers->ip))
        return TRUNCATED_STACK_READ;
    registers->sp += 2 * sizeof(uint64_t);
    state->all_registers = REGISTERS_LOST;
    return STACK_UNFINISHED;
}
