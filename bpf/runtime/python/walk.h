/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Walks CPython's frames, which are linked from the thread's state.
 *
 * A state is the sampled thread's if it bears that thread's pthread_t, whoever holds the GIL. A
 * thread-local word usually leads straight to it. Failing that, the interpreters' lists are
 * searched, which works with any C library. A thread has a state in each interpreter that it has
 * entered, so where there are several, all lists are searched and all its states are walked. */
#pragma once

#include "runtime/heap_window.h"
#include "runtime/python/layout.h"
#include "runtime/python/machine.h"

#define WALKER_LAYOUT struct python_layout
#define WALKER_STEPS_RARELY
#define WALKER_WATCHES_FRAMES

enum python_window_kind {
    PYTHON_FRAME_WINDOW,
    PYTHON_CODE_WINDOW,
    PYTHON_STRING_WINDOW,
    PYTHON_WINDOW_COUNT
};

/* Where the buffer holds a thread's state, past the windows. */
#define PYTHON_OBJECT_AT (PYTHON_WINDOW_COUNT * sizeof(struct heap_window))

/* No call of the loop has a larger native frame. */
#define PYTHON_CALL_MAX_BYTES 65536

/* From 3.14 a frame's references carry tags. */
#define PYTHON_TAG_BITS 3ULL

typedef uint64_t __attribute__((may_alias)) python_word;
typedef uint32_t __attribute__((may_alias)) python_int;

struct __attribute__((may_alias)) python_walk {
    uint64_t frame; /* the next to read, or 0 during the search */
    uint64_t thread;
    uint64_t interpreter; /* the next to search */

    /* The lowest anchor so far (see PYTHON_KIND_CALL), until the native walk has passed it. */
    uint64_t anchor;

    /* 0 with one interpreter. Otherwise the next PYTHON_KIND_CALL's object, or just not 0. */
    uint64_t call;

    /* Whether it is an entry may show only in the frame after it. */
    struct runtime_frame held;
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

INLINE uint64_t python_word_in(const uint8_t *object, uint64_t at)
{
    return *(const python_word *)&object[walker_opaque(at) & (HEAP_OBJECT_MAX_BYTES - 8)];
}

INLINE uint32_t python_int_in(const uint8_t *object, uint64_t at)
{
    return *(const python_int *)&object[walker_opaque(at) & (HEAP_OBJECT_MAX_BYTES - 4)];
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

INLINE void python_note_anchor(struct python_walk *walk, uint64_t anchor)
{
    if (anchor - 1 < walk->anchor - 1)
        walk->anchor = anchor;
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
            layout->has_cframe ? python_read_word(home, link + offsets->cframe_frame) : link;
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

INLINE const uint8_t *python_view_frame(struct walk_home *home, uint64_t address)
{
    const struct python_layout *layout = walker_layout(home);

    if (layout->frames != PYTHON_FRAMES_OBJECTS)
        heap_window_expect_below(heap_window(home, PYTHON_FRAME_WINDOW), address);
    return heap_view(home, PYTHON_FRAME_WINDOW, address, layout->frame_bytes);
}

/* What this sample has read already. Its frames keep these objects alive, so they cannot change. */
#define PYTHON_MEMO_SLOTS 32

struct __attribute__((may_alias)) python_memo {
    struct python_memo_slot {
        uint64_t address; /* of a code object or a file's name */
        uint64_t value;   /* the one's check, or the other's print */
    } slots[PYTHON_MEMO_SLOTS];

    uint64_t print; /* the last that python_print_string made */
};

INLINE struct python_memo *python_memo(struct walk_home *home)
{
    return (void *)&walker_memory(home)->buffer[PYTHON_OBJECT_AT + PYTHON_THREAD_MAX_BYTES];
}

INLINE struct python_memo_slot *python_memo_slot(struct walk_home *home, uint64_t address)
{
    return &python_memo(home)->slots[walker_opaque(address * PYTHON_ODD >> 40) % PYTHON_MEMO_SLOTS];
}

/* Mixes the next part of a text into the memo's print, and returns whether more follow. `bytes` are
 * left, and at least one. As a routine it would make the deepest chain of calls deeper. */
INLINE bool python_print_part(struct walk_home *home, uint64_t address, uint64_t bytes)
{
    uint64_t size = heap_at_most(bytes, HEAP_OBJECT_MAX_BYTES);
    const uint8_t *text = heap_view(home, PYTHON_STRING_WINDOW, address, size);
    uint64_t print = python_memo(home)->print;
    uint64_t last = walker_opaque((size - 1) & (HEAP_OBJECT_MAX_BYTES - 8));

    if (!text)
        return false;
    for (uint64_t at = 0; at < HEAP_OBJECT_MAX_BYTES - 8 && at < walker_opaque(last); at += 8)
        print = python_print_word(print, python_word_in(text, at));
    python_memo(home)->print =
        python_print_word(print, python_word_in(text, last) & ~0ULL >> (-size % 8 * 8));
    return bytes > size;
}

/* The qualified names of 3.11 often have no hash, so this much of the text is read with the head.
 */
#define PYTHON_SHORT_TEXT_BYTES 32

/* A routine returns only an int, so the print is left in the memo. */
WALKER_ROUTINE(python_print_string, uint64_t address)
{
    WALKER_ENTER(0);

    const struct python_layout *layout = walker_layout(home);
    const struct python_offsets *offsets = &layout->offsets;
    uint64_t text = address + offsets->string_ascii_data;
    uint64_t ahead = layout->frames == PYTHON_FRAMES_FLAGGED
                         ? heap_at_most(PYTHON_SHORT_TEXT_BYTES, -text % ARCH_PAGE_BYTES)
                         : 0;
    const uint8_t *string =
        heap_view(home, PYTHON_STRING_WINDOW, address, offsets->string_ascii_data + ahead);

    python_memo(home)->print = string ? python_word_in(string, offsets->string_hash) : 0;
    if (!string || python_memo(home)->print != PYTHON_NO_HASH)
        return 0;

    uint64_t len = python_word_in(string, offsets->string_len);
    uint32_t state = python_int_in(string, offsets->string_state);
    uint64_t bytes = python_print_bytes(len, state >> (layout->string_kind_bit & 7) & 7);

    if (!(state >> (layout->string_ascii_bit & 7) & 1))
        text = address + offsets->string_wide_data;
    python_memo(home)->print = len;

    /* No further string is known to follow the text. */
    heap_window(home, PYTHON_STRING_WINDOW)->last = 0;
    for (uint64_t at = 0; bytes && at < PYTHON_PRINT_MAX_BYTES; at += HEAP_OBJECT_MAX_BYTES) {
        if (!python_print_part(home, text + at, bytes - at))
            break;
    }
    return 0;
}

INLINE uint64_t python_read_texts(struct walk_home *home, const struct python_code_identity *code)
{
    struct python_memo_slot *file = python_memo_slot(home, code->file);

    if (file->address != code->file) {
        WALKER_CALL(python_print_string, code->file);
        *file = (struct python_memo_slot){code->file, python_memo(home)->print};
    }
    WALKER_CALL(python_print_string, code->name);
    return python_code_texts(python_memo(home)->print, file->value);
}

/* Fills in the held frame's object and check. Returns false for code that is not to be shown. As a
 * routine it would put an event's program past the 8 nested calls that older kernels allow. */
INLINE bool python_hold_code(struct walk_home *home, uint64_t address)
{
    const struct python_offsets *offsets =
        &((const struct python_layout *)walker_layout(home))->offsets;
    struct runtime_frame *held = &python_walk(home)->held;
    struct python_memo_slot *known = python_memo_slot(home, address);
    uint64_t from = offsets->code_first_line & ~7ULL;

    held->object = address;
    held->check = (uint32_t)known->value;
    if (address == known->address)
        return true;

    const uint8_t *part = heap_view(home, PYTHON_CODE_WINDOW, address + from, PYTHON_CODE_BYTES);

    if (!part) {
        held->check = 0;
        return true;
    }

    struct python_code_identity code = {
        .file = python_word_in(part, offsets->code_file - from),
        .name = python_word_in(part, offsets->code_name - from),
        .lines = python_word_in(part, offsets->code_lines - from),
        .first_line = python_int_in(part, offsets->code_first_line - from),
    };

    /* From 3.13 such a shim lies below an inlined call of __init__. */
    if (code.file == code.name && !code.first_line)
        return false;
    code.version = offsets->code_version ? python_int_in(part, offsets->code_version - from)
                                         : python_read_texts(home, &code);
    held->check = python_code_check(&code);
    *known = (struct python_memo_slot){address, held->check};
    return true;
}

/* By its members: clang would copy the struct a byte at a time, each through the stack. */
INLINE bool python_push_held(struct walk_home *home)
{
    const struct runtime_frame *held = &python_walk(home)->held;

    return !held->object || walker_push(home, (struct runtime_frame){.object = held->object,
                                                                     .detail = held->detail,
                                                                     .check = held->check,
                                                                     .flags = held->flags});
}

WALKER_ROUTINE(python_push_mark, uint64_t kind, uint64_t object)
{
    WALKER_ENTER(false);
    return walker_push(home, (struct runtime_frame){.object = object, .kind = (uint8_t)kind});
}

INLINE bool python_push_call(struct walk_home *home, uint64_t anchor)
{
    (void)home;
    return WALKER_CALL(python_push_mark, PYTHON_KIND_CALL, anchor);
}

/* Follows the push of the held frame. `fence` is the address of the frame after that one, where it
 * is a fence, or else 0. */
WALKER_ROUTINE(python_end_call, uint64_t fence, uint64_t is_last)
{
    WALKER_ENTER(false);

    const struct python_layout *layout = walker_layout(home);
    struct python_walk *walk = python_walk(home);
    uint64_t anchor = walk->call;

    if (fence) {
        /* From 3.15 a thread state holds a last fence, which stands for no call. */
        if (is_last && !walk->held.object)
            return true;
        python_note_anchor(walk, fence);
        return (!anchor && walk->held.object) || python_push_call(home, anchor ? fence : 0);
    }
    if (!walk->held.object || !walk->held.flags)
        return true;
    if (layout->frames == PYTHON_FRAMES_OBJECTS)
        return !is_last || python_push_call(home, anchor);
    walk->call = python_read_word(home, anchor + layout->offsets.cframe_previous) ?: anchor;
    return python_push_call(home, anchor);
}

INLINE bool walker_begin(struct walk_home *home)
{
    const struct python_layout *layout = walker_layout(home);
    struct python_walk *walk = python_walk(home);
    uint64_t slot = walker_thread_pointer(home) + (uint64_t)layout->state_slot;

    heap_windows_begin(home, PYTHON_WINDOW_COUNT);
    __builtin_memset(python_memo(home)->slots, 0, sizeof(python_memo(home)->slots));

    uint64_t newest = python_read_word(home, layout->interpreters);

    if (newest != layout->main_interpreter)
        walk->call = newest;
    else if (layout->state_slot)
        python_try_thread(home, python_read_word(home, slot));
    if (!walk->frame)
        walk->interpreter = newest;
    return walk->frame | walk->interpreter;
}

/* The turn after the outermost frame, which pushes that one. No frame has this address. */
#define PYTHON_FRAME_END 1

/* Returns whether the search goes on for further states of this thread. */
INLINE bool python_end_state(struct walk_home *home)
{
    struct python_walk *walk = python_walk(home);

    if (!python_push_held(home))
        return false;
    if (walk->frame != PYTHON_FRAME_END) {
        walker_note_broken(home);
        return false;
    }
    if (!walk->call || !WALKER_CALL(python_end_call, 0, true))
        return false;
    walk->frame = walk->held.object = 0;
    return walk->thread | walk->interpreter;
}

INLINE bool walker_next(struct walk_home *home)
{
    const struct python_layout *layout = walker_layout(home);
    const struct python_offsets *offsets = &layout->offsets;
    struct python_walk *walk = python_walk(home);

    if (!walk->frame)
        return python_search(home);

    const uint8_t *frame = python_view_frame(home, walk->frame);

    if (!frame)
        return python_end_state(home);

    uint8_t mark = frame[walker_opaque(offsets->frame_entry_mark) % HEAP_OBJECT_MAX_BYTES];
    bool is_fence = layout->frames == PYTHON_FRAMES_FENCED && mark >= layout->fence_owner;
    uint64_t fence = is_fence ? walk->frame : 0;

    walk->frame = python_word_in(frame, offsets->frame_previous) ?: PYTHON_FRAME_END;
    if (is_fence)
        walk->held.flags = RUNTIME_FRAME_IS_ENTRY;
    if (!python_push_held(home))
        return false;
    if ((fence | walk->call) &&
        !WALKER_CALL(python_end_call, fence, fence && walk->frame == PYTHON_FRAME_END))
        return false;

    uint64_t code = python_word_in(frame, offsets->frame_code) & ~PYTHON_TAG_BITS;

    if (is_fence || !python_hold_code(home, code)) {
        walk->held.object = 0;
    } else if (layout->frames == PYTHON_FRAMES_OBJECTS) {
        walk->held.detail = python_detail(python_word_in(frame, offsets->frame_globals),
                                          python_int_in(frame, offsets->frame_instruction));
        walk->held.flags = RUNTIME_FRAME_IS_ENTRY;
    } else {
        walk->held.detail =
            python_word_in(frame, offsets->frame_instruction) - code - offsets->code_instructions;
        walk->held.flags =
            layout->frames == PYTHON_FRAMES_FLAGGED && mark ? RUNTIME_FRAME_IS_ENTRY : 0;
    }
    return true;
}

INLINE void walker_watch(struct walk_home *home, const struct walk_state *state)
{
    struct python_walk *walk = python_walk(home);

    if (state->registers.sp - walk->anchor - 1 >= PYTHON_CALL_MAX_BYTES)
        return;
    walk->anchor = 0;

    /* After a step by the frame pointer this is only a bound, which may pass the anchor late. */
    if (ARCH_HAS_LINK_REGISTER && state->fp_is_trusted)
        return;
    WALKER_CALL(python_push_mark, PYTHON_KIND_PAST_ANCHOR, 0);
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
