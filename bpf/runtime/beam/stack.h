/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Scans an Erlang process's stack. It has no frame pointers, but every term has a tag in its two
 * low bits, so a word without one is a return address.
 *
 * The routines nest two deep, which is all that old kernels leave to walker_step. */
#pragma once

#include "runtime/beam/state.h"

#define BEAM_TAG_MASK 3
#define BEAM_WORDS_PER_CALL 32
#define BEAM_SLOTS_BEFORE_RETURN 4

/* Recursion is how Erlang loops, so a stack of megabytes is common. Past either of these limits
 * the scan goes on with the outermost chunk. */
#define BEAM_INNER_CHUNKS 16
#define BEAM_INNER_FRAMES 500
#define BEAM_MAX_TURNS ((BEAM_INNER_CHUNKS + 1) * (BEAM_CHUNK_WORDS / BEAM_WORDS_PER_CALL))
_Static_assert(BEAM_INNER_FRAMES + 2 * BEAM_CHUNK_WORDS + 8 <= RUNTIME_MAX_FRAMES, "all fit");

WALKER_ROUTINE(beam_push, uint64_t kind, uint64_t object, uint64_t detail, uint64_t check,
               uint64_t flags)
{
    WALKER_ENTER(false);
    return walker_push(home, (struct runtime_frame){object, detail, (uint32_t)check, (uint8_t)kind,
                                                    .flags = (uint8_t)flags});
}

INLINE void beam_push_mark(struct walk_home *home, enum beam_frame_kind kind)
{
    (void)home;
    WALKER_CALL(beam_push, kind, 0, 0, 0, 0);
}

INLINE void beam_push_code(struct walk_home *home, uint64_t address, uint64_t flags)
{
    WALKER_CALL(beam_push, BEAM_FRAME_CODE, address, 0, beam_work(home)->generation, flags);
}

/* With +JPperf, the stack also has frame pointers. While the garbage collector moves it, they may
 * point into a new block of unknown size, and generated code can lie right above that. */
INLINE bool beam_is_frame_pointer(struct walk_home *home, uint64_t word)
{
    const struct beam_range *heap = &beam_state(home)->heap;
    uint64_t sp = beam_work(home)->top.sp;

    if (beam_range_holds(&beam_layout(home)->first_block, word))
        return false;
    return !word || beam_range_holds(heap, word) ||
           (!beam_range_holds(heap, sp) && word - sp < heap->bytes);
}

/* The return addresses that tracing adds lead to stubs, which lie behind the normal exit. */
INLINE bool beam_is_trace_stub(const struct beam_layout *layout, uint64_t address)
{
    return address > layout->normal_exit && beam_range_holds(&layout->shared, address);
}

/* Next to such an address, tracing may keep a pointer to a function's name or to the end of that.
 */
INLINE bool beam_is_traced_function(struct walk_home *home, uint64_t word)
{
    struct beam_mfa *around = beam_work(home)->functions;

    if (!word || !walker_read(home, word - sizeof(*around), around, 2 * sizeof(*around)))
        return !word;
    return (beam_is_atom(around[0].module) && beam_is_atom(around[0].function)) ||
           (beam_is_atom(around[1].module) && beam_is_atom(around[1].function));
}

/* Takes a word that has no tag. Returns whether the scan goes on. */
WALKER_ROUTINE(beam_take_word, uint64_t word, uint64_t index)
{
    WALKER_ENTER(false);

    const struct beam_layout *layout = beam_layout(home);
    struct beam_work *work = beam_work(home);
    uint64_t slot = work->slot + index;
    uint64_t bit = slot < BEAM_TOP_SLOTS ? 1ULL << slot : 0;

    if (layout->has_frame_pointers && beam_is_frame_pointer(home, word))
        return true;
    if (work->follows_stub) {
        work->follows_stub = false;
        if (word != layout->normal_exit && beam_is_traced_function(home, word))
            return true;
    }
    work->slot_bits |= bit;
    /* A function that calls itself is shown once, as in Erlang's own stack traces. */
    if (word == work->last_word && !bit)
        return true;
    if (beam_range_holds(&layout->shared, word)) {
        work->follows_stub = beam_is_trace_stub(layout, word);
        if (word != layout->normal_exit)
            return true;
        work->last_word = word;
        return false;
    }
    work->last_word = bit ? 0 : word;
    work->slot_bits |= bit << BEAM_TOP_SLOTS;
    work->frame_count++;
    return walker_push(home, (struct runtime_frame){.object = walk_call_site(word),
                                                    .check = (uint32_t)work->generation,
                                                    .kind = BEAM_FRAME_CODE});
}

/* Past the limits, moves on to the outermost chunk. Returns false where that is not known. */
INLINE bool beam_skip_middle(struct walk_home *home)
{
    struct beam_work *work = beam_work(home);

    if (work->chunk_count++ < BEAM_INNER_CHUNKS && work->frame_count < BEAM_INNER_FRAMES)
        return true;
    if (work->end && work->end - work->next > sizeof(work->words)) {
        beam_push_mark(home, BEAM_FRAME_LOST);
        work->next = work->end - sizeof(work->words);
        work->last_word = 0;
    }
    return work->end;
}

INLINE bool beam_read_chunk(struct walk_home *home)
{
    struct beam_work *work = beam_work(home);
    uint64_t limit = work->end ?: (work->next | (ARCH_PAGE_BYTES - 1)) + 1;
    uint64_t count = (limit - work->next) / sizeof(uint64_t);

    count = walker_opaque(count < BEAM_CHUNK_WORDS ? count : BEAM_CHUNK_WORDS);
    if (!count || count > BEAM_CHUNK_WORDS ||
        !walker_read(home, work->next, work->words, count * sizeof(uint64_t)))
        return false;
    work->slot += work->chunk_words;
    work->chunk_words = count;
    work->next += count * sizeof(uint64_t);
    work->scanned_words = 0;
    return true;
}

enum beam_scan {
    BEAM_SCAN_GOES_ON,
    BEAM_SCAN_WHOLE,
    BEAM_SCAN_BROKEN
};

/* Returns whether there are more words to scan. */
WALKER_ROUTINE(beam_refill, uint64_t unused)
{
    WALKER_ENTER(false);

    const struct beam_work *work = beam_work(home);

    walker_opaque(unused);
    return work->scanned_words < work->chunk_words ||
           (beam_skip_middle(home) && beam_read_chunk(home));
}

WALKER_ROUTINE(beam_scan_words, uint64_t normal_exit)
{
    WALKER_ENTER(BEAM_SCAN_BROKEN);

    struct beam_work *work = beam_work(home);
    uint64_t first = work->scanned_words;

    work->scanned_words += BEAM_WORDS_PER_CALL;
    for (uint64_t step = 0; step < BEAM_WORDS_PER_CALL; step++) {
        uint64_t index = walker_opaque(first + step);

        if (index >= work->chunk_words)
            break;

        uint64_t word = work->words[index % BEAM_CHUNK_WORDS];

        if (!(word & BEAM_TAG_MASK) && !WALKER_CALL(beam_take_word, word, index))
            return work->last_word == normal_exit ? BEAM_SCAN_WHOLE : BEAM_SCAN_BROKEN;
    }
    return BEAM_SCAN_GOES_ON;
}

/* Pushes the return addresses from `sp` up to the first normal exit. While the garbage collector
 * moves a stack, the process's stack pointer and its end belong to different copies, and free
 * memory lies between them. An old exit in a new frame's slot leaves the callers unknown. */
INLINE void beam_scan_stack(struct walk_home *home, uint64_t sp)
{
    const struct beam_range *heap = &beam_state(home)->heap;
    struct beam_work *work = beam_work(home);
    int scan = BEAM_SCAN_GOES_ON;

    work->next = sp;
    work->end = beam_range_holds(heap, sp) ? heap->start + heap->bytes : 0;
    work->slot = work->slot_bits = work->last_word = work->frame_count = work->follows_stub = 0;
    work->chunk_count = work->chunk_words = work->scanned_words = 0;
    /* With a choice between the calls, clang makes a loop that old verifiers refuse. */
    for (int turn = 0; turn < BEAM_MAX_TURNS; turn++) {
        if (!WALKER_CALL(beam_refill, 0))
            break;
        scan = WALKER_CALL(beam_scan_words, beam_layout(home)->normal_exit);
        if (scan != BEAM_SCAN_GOES_ON)
            break;
    }
    if (scan != BEAM_SCAN_WHOLE)
        beam_push_mark(home, BEAM_FRAME_LOST);
}

/* A return address that the garbage collector never sees is not aligned, and looks like a term. */
INLINE bool beam_follows_x86_call(struct walk_home *home, uint64_t word)
{
    uint16_t opcode = word >= ARCH_PAGE_BYTES ? (uint16_t)beam_read_word(home, word - 6) : 0;

    return opcode >> 8 == 0xe8 || opcode == 0x15ff;
}

/* For shared code: makes `top` that of the function which the first return address leads into.
 * Returns false where there is none, as while an exception is caught. */
WALKER_ROUTINE(beam_leave_shared_code, uint64_t link)
{
    WALKER_ENTER(false);

    const struct beam_layout *layout = beam_layout(home);
    struct beam_top *top = &beam_work(home)->top;

    if (beam_is_trace_stub(layout, top->ip)) {
        /* What the stub has yet to take off the stack differs by release and by instruction. */
        top->ip = top->is_clean = 0;
        return false;
    }
    top->ip = top->link = 0;
    top->was_interrupted = false;
    if (link && !beam_range_holds(&layout->shared, link)) {
        /* A function that jumps here has pushed it. */
        if (beam_read_word(home, top->sp) == link)
            top->sp += sizeof(uint64_t);
        top->ip = link;
        return true;
    }
    for (int slot = 0; slot < BEAM_SLOTS_BEFORE_RETURN; slot++) {
        uint64_t word = beam_read_word(home, top->sp);

        if (word == layout->normal_exit)
            return true;
        if (beam_is_trace_stub(layout, word))
            break;
        if (word & BEAM_TAG_MASK && (BEAM_IS_ARM64 || !beam_follows_x86_call(home, word)))
            break;
        top->sp += sizeof(uint64_t);
        if (!beam_range_holds(&layout->shared, word) && !beam_is_frame_pointer(home, word)) {
            top->ip = word;
            return true;
        }
    }
    return false;
}

INLINE void beam_push_function(struct walk_home *home, uint64_t address)
{
    struct beam_mfa *function = beam_work(home)->functions;

    if (walker_read(home, address, function, sizeof(*function)))
        WALKER_CALL(beam_push, BEAM_FRAME_FUNCTION, function->module, function->function,
                    function->arity, 0);
}

/* Returns whether the callers are worth a scan. */
WALKER_ROUTINE(beam_push_innermost, uint64_t function)
{
    WALKER_ENTER(false);

    const struct beam_layout *layout = beam_layout(home);
    struct beam_work *work = beam_work(home);
    const struct beam_top *top = &work->top;

    beam_state(home)->has_frames = true;
    work->generation = beam_read_word(home, layout->generation);
    if (function)
        beam_push_function(home, function);
    if (top->is_shared && !WALKER_CALL(beam_leave_shared_code, top->link))
        beam_push_mark(home, BEAM_FRAME_LOST);
    if (!top->ip)
        return top->is_clean;
    beam_push_code(home, top->was_interrupted ? top->ip : walk_call_site(top->ip), 0);
    if (top->link && !beam_range_holds(&layout->shared, top->link))
        beam_push_code(home, walk_call_site(top->link), BEAM_FRAME_IS_LINK);
    return true;
}

/* Pushes all of a process's frames, from `work->top`. `function` is the address of the name of a
 * NIF or a BIF that it is in, or 0. */
INLINE void beam_read_stack(struct walk_home *home, uint64_t function)
{
    const struct beam_work *work = beam_work(home);
    const struct beam_top *top = &work->top;

    if (!WALKER_CALL(beam_push_innermost, function))
        return;
    beam_scan_stack(home, top->sp);
    if (!top->is_clean)
        WALKER_CALL(beam_push, BEAM_FRAME_SLOTS, top->ip, work->slot_bits, work->generation,
                    top->was_interrupted ? 0 : BEAM_FRAME_IS_CALLING);
}
