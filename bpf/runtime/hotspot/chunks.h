/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The frames that a virtual thread has left in the Java heap.
 *
 * A yield moves the thread's frames into stack chunks, and they come back a few at a time. The
 * oldest one on the stack then returns to a stub, the return barrier. Just above that frame is the
 * one that entered the thread, with a ContinuationEntry. That leads to the Continuation, that to
 * its newest chunk, and each chunk to an older one. Frames are in a chunk as on a stack, but the
 * interpreter's pointers into them are distances in words.
 *
 * A chunk is read only while nothing can change it, which rules out three times.
 *   - The collector has stopped the world, and this thread waits or runs native code. So each read
 *     counts only if no such collection has been under way from before the first until after it.
 *   - The collector moves objects beside the program. Then the thread has to be in Java code, where
 *     its own references are current, and a reference from the heap must not be a stale one.
 *   - The thread is yielding, and has frames in both places. */
#pragma once

#include "runtime/hotspot/machine.h"
#include "runtime/hotspot/sites.h"

#define CHUNK_WINDOW_BYTES 2048
#define CHUNK_HEADER_BYTES 256

/* An interpreted frame's slots are read in any order. */
#define CHUNK_LEAD_BYTES 128

#define COLLECTOR_STATE_BYTES 32
#define THREAD_IN_JAVA 8
#define MARK_IS_FORWARDED 3

/* The oldest frame's arguments lie between it and the entry. A method has at most 255. */
#define ENTRY_MAX_DISTANCE_BYTES 2048

/* A virtual thread has one barrier, and each further one would cost as much as a whole walk. */
#define MAX_RETURN_BARRIERS 2

/* A ContinuationEntry, which the tables do not describe. A frame record follows it. */
#define ENTRY_CONTINUATION 16
#define ENTRY_FLAGS_AND_ARGUMENT_WORDS 32
#define ENTRY_BYTES 64

enum chunk_step {
    CHUNK_GOES_ON,
    CHUNK_ENDS,
    CHUNK_FAILS,
};

struct __attribute__((may_alias)) hotspot_chunk_walk {
    uint16_t is_yielding;
    uint16_t barrier_count;
    uint32_t has_frame; /* `held` is one from a chunk */

    /* The last frame, which is pushed once it is known whether its caller will follow. */
    struct runtime_frame held;

    uint64_t next;     /* the address of the reference to the next chunk */
    uint64_t sp;       /* just above the current frame's return address */
    uint64_t frame_sp; /* the same, but for what an interpreted callee has added to the frame */
    uint64_t bottom;

    uint64_t collections;
    uint64_t word; /* the result of a read */
    uint64_t start;
    uint64_t len;
    uint8_t collector[COLLECTOR_STATE_BYTES + 8];
    uint8_t bytes[CHUNK_WINDOW_BYTES + 8];
};
_Static_assert(BUFFER_CHUNKS + sizeof(struct hotspot_chunk_walk) <= WALKER_BUFFER_BYTES, "it fits");

INLINE struct hotspot_chunk_walk *hotspot_chunk_walk(struct walk_home *home)
{
    return (struct hotspot_chunk_walk *)(walker_memory(home)->buffer + BUFFER_CHUNKS);
}

INLINE void hotspot_chunks_begin(struct walk_home *home)
{
    hotspot_chunk_walk(home)->is_yielding = false;
    hotspot_chunk_walk(home)->barrier_count = 0;
}

/* Member by member: as a whole, clang copies a frame to or from the buffer in single bytes. */
INLINE void hotspot_hold(struct walk_home *home, const struct runtime_frame *frame)
{
    struct runtime_frame *held = &hotspot_chunk_walk(home)->held;

    held->object = frame->object;
    held->detail = frame->detail;
    held->check = frame->check;
    held->kind = frame->kind;
}

WALKER_ROUTINE(hotspot_push_held, uint64_t flags)
{
    WALKER_ENTER(false);

    const struct runtime_frame *held = &hotspot_chunk_walk(home)->held;

    return walker_push(home, (struct runtime_frame){held->object, held->detail, held->check,
                                                    held->kind, (uint8_t)flags, 0});
}

/* Continuation.doYield is the one native method whose frame is a bare record. On arm64 it
 * pushes as much again for its call. */
INLINE void hotspot_note_native_frame(struct walk_home *home, uint64_t frame_bytes)
{
    if (frame_bytes - 1 < 2 * sizeof(struct frame_record))
        hotspot_chunk_walk(home)->is_yielding = true;
}

/* The count of collections plus one, or 0 if one has stopped the world. */
INLINE uint64_t hotspot_quiet_collections(struct walk_home *home)
{
    const struct hotspot_chunks *chunks = &hotspot_layout(home)->chunks;
    uint8_t *state = hotspot_chunk_walk(home)->collector;
    uint32_t count;

    if (!walker_read(home, chunks->collector, state, COLLECTOR_STATE_BYTES) || state[0])
        return 0;
    count = hotspot_u32(
        state + (walker_opaque(chunks->collections_at) & (COLLECTOR_STATE_BYTES - 4)), 0);
    return count + 1ULL;
}

/* Sets `word` to 4 or 8 aligned bytes of the Java heap. It reads up to `ahead` bytes at once. */
WALKER_ROUTINE(hotspot_read_heap, uint64_t address, uint64_t size, uint64_t ahead)
{
    WALKER_ENTER(false);

    struct hotspot_chunk_walk *walk = hotspot_chunk_walk(home);

    if (address % 4 || address - ARCH_PAGE_BYTES >= WALK_MAX_USER_ADDRESS ||
        (size == 8 && address % 8))
        return false;
    if (address - walk->start >= walk->len) {
        uint64_t start = (address & -8ULL) -
                         (address % ARCH_PAGE_BYTES < CHUNK_LEAD_BYTES ? 0 : CHUNK_LEAD_BYTES);
        uint64_t len = ARCH_PAGE_BYTES - start % ARCH_PAGE_BYTES;

        len = walker_opaque(len < CHUNK_LEAD_BYTES + ahead ? len : CHUNK_LEAD_BYTES + ahead);
        walk->len = 0;
        if (len > CHUNK_WINDOW_BYTES || !walker_read(home, start, walk->bytes, len) ||
            hotspot_quiet_collections(home) != walk->collections)
            return false;
        walk->start = start;
        walk->len = len;
    }

    uint64_t word = hotspot_u64(
        walk->bytes + (walker_opaque(address - walk->start) & (CHUNK_WINDOW_BYTES - 8)), 0);

    walk->word = size == 8 ? word : (uint32_t)(word >> 8 * (address % 8));
    return true;
}

INLINE bool hotspot_read_field(struct walk_home *home, uint64_t address, uint64_t size,
                               uint64_t *out)
{
    bool is_read = WALKER_CALL(hotspot_read_heap, address, size, CHUNK_HEADER_BYTES);

    *out = hotspot_chunk_walk(home)->word;
    return is_read;
}

INLINE bool hotspot_read_slot(struct walk_home *home, uint64_t address, uint64_t *out)
{
    bool is_read =
        WALKER_CALL(hotspot_read_heap, address, 8, CHUNK_WINDOW_BYTES - CHUNK_LEAD_BYTES);

    *out = hotspot_chunk_walk(home)->word;
    return is_read;
}

/* Shenandoah leaves an object's new address in the first word of the old copy. */
INLINE bool hotspot_is_current(struct walk_home *home, uint64_t object)
{
    uint64_t mark;

    return hotspot_read_field(home, object, 8, &mark) &&
           (mark & MARK_IS_FORWARDED) != MARK_IS_FORWARDED;
}

/* Turns a reference into an address. */
INLINE bool hotspot_resolve(struct walk_home *home, uint64_t *reference)
{
    const struct hotspot_chunks *chunks = &hotspot_layout(home)->chunks;
    uint64_t *word = &hotspot_chunk_walk(home)->word;

    if (chunks->stale_bits) {
        if (!walker_read(home, chunks->stale_bits, word, sizeof(*word)) || *reference & *word)
            return false;
    }
    if (chunks->colour_shift) {
        if (!walker_read(home, chunks->colour_shift, word, sizeof(*word)))
            return false;
        *reference >>= *word % 64;
    }
    if (*reference)
        *reference = chunks->reference_base + (*reference << chunks->reference_shift % 32);
    return true;
}

INLINE enum chunk_step hotspot_enter_chunk(struct walk_home *home)
{
    const struct hotspot_chunks *chunks = &hotspot_layout(home)->chunks;
    struct hotspot_chunk_walk *walk = hotspot_chunk_walk(home);
    uint64_t chunk;
    uint64_t word = 0;

    if (!hotspot_read_field(home, walk->next, chunks->reference_bytes, &chunk))
        return CHUNK_FAILS;
    /* ZGC's null has a colour too. */
    if (chunk < (chunks->colour_shift ? 1U << 16 : 1))
        return CHUNK_ENDS;
    if (!hotspot_resolve(home, &chunk) || !hotspot_is_current(home, chunk) ||
        !hotspot_read_field(home, chunk + chunks->class_at, 8, &word) ||
        (word & chunks->class_mask) != chunks->class_bits ||
        !hotspot_read_field(home, chunk + chunks->sp_at, 4, &walk->sp) ||
        !hotspot_read_field(home, chunk + chunks->bottom_at, 4, &walk->bottom))
        return CHUNK_FAILS;
    if (chunks->unused_at) {
        if (!hotspot_read_field(home, chunk + chunks->unused_at, 4, &word))
            return CHUNK_FAILS;
        walk->bottom -= word;
    }
    walk->frame_sp = walk->sp = chunk + chunks->frames_at + 8 * walk->sp;
    walk->bottom = chunk + chunks->frames_at + 8 * walk->bottom;
    walk->next = chunk + chunks->parent_at;
    return CHUNK_GOES_ON;
}

/* One that has called Java code returns to before the entries. Any other was stopped at a lock,
 * and is in the chunk only while the thread is leaving its carrier. */
INLINE bool hotspot_thaw_interpreted(struct walk_home *home, uint64_t address,
                                     struct runtime_frame *frame)
{
    const struct hotspot_layout *layout = walker_layout(home);
    struct hotspot_chunk_walk *walk = hotspot_chunk_walk(home);
    uint64_t fp = walk->sp - sizeof(struct frame_record);
    uint64_t word;

    if (address >= layout->method_entries.start || !hotspot_read_slot(home, fp, &word) ||
        word >= HOTSPOT_MAX_FRAME_BYTES / 8 || word * 8 < layout->interpreter_bcp)
        return false;
    fp += 8 * word;
    frame->kind = HOTSPOT_INTERPRETED;
    frame->check = hotspot_state(home)->unload_check;
    if (fp > walk->bottom ||
        !hotspot_read_slot(home, fp - layout->interpreter_bcp, &frame->detail) ||
        !hotspot_read_slot(home, fp - INTERPRETER_METHOD, &frame->object) ||
        !hotspot_read_slot(home, fp - layout->interpreter_bcp + 8, &word) || /* its first local */
        word >= INTERPRETER_MAX_LOCALS_BYTES / 8)
        return false;
    if (fp + 8 * word + 8 >= walk->bottom) {
        walk->sp = walk->bottom;
        return true;
    }
    if (!hotspot_read_slot(home, fp - INTERPRETER_CALLER_SP, &word) ||
        word - 1 >= INTERPRETER_MAX_LOCALS_BYTES / 8)
        return false;
    walk->frame_sp = fp + 8 * word;
    walk->sp = fp + sizeof(struct frame_record);
    return true;
}

/* A stub or a native method is likewise in a chunk only while the thread is leaving. */
INLINE bool hotspot_thaw_compiled(struct walk_home *home, uint64_t address,
                                  struct runtime_frame *frame)
{
    struct hotspot_chunk_walk *walk = hotspot_chunk_walk(home);
    const struct hotspot_blob *blob = hotspot_blob(home);
    uint64_t tag = 0;
    struct hotspot_site *slot = hotspot_site_slot(address, &tag);
    struct hotspot_site site;

    if (slot && slot->tag == tag) {
        site = *slot;
    } else {
        if ((!hotspot_holds(&blob->extent, address) && !WALKER_CALL(hotspot_find_blob, address)) ||
            !blob->is_nmethod)
            return false;
        if (address >= blob->stubs) { /* deoptimized */
            if (!hotspot_read_slot(home, walk->frame_sp + blob->original_pc, &address))
                return false;
            address = walk_call_site(address);
            slot = 0;
        }
        if (!hotspot_holds(&blob->extent, address) || !blob->frame_bytes)
            return false;
        site = hotspot_site_in(blob, address, tag, blob->frame_bytes);
        if (slot && !site.is_native)
            *slot = site;
    }
    *frame = (struct runtime_frame){address - site.offset, site.offset, site.compile_id,
                                    HOTSPOT_COMPILED,      0,           0};
    walk->frame_sp += site.frame_bytes;
    walk->sp = walk->frame_sp + sizeof(struct frame_record) >= walk->bottom ? walk->bottom
                                                                            : walk->frame_sp;
    return !site.is_native;
}

WALKER_ROUTINE(hotspot_step_in_chunks, uint64_t unused)
{
    WALKER_ENTER(CHUNK_FAILS);

    struct hotspot_chunk_walk *walk = hotspot_chunk_walk(home);
    struct runtime_frame frame = {0};
    uint64_t address;

    walker_opaque(unused);
    if (walk->sp >= walk->bottom)
        return hotspot_enter_chunk(home);
    if (!hotspot_read_slot(home, walk->sp - 8, &address))
        return CHUNK_FAILS;
    address = walk_call_site(walk_unsigned(address));
    if (!(hotspot_holds(&hotspot_layout(home)->interpreter, address)
              ? hotspot_thaw_interpreted(home, address, &frame)
              : hotspot_thaw_compiled(home, address, &frame)) ||
        (walk->has_frame && !WALKER_CALL(hotspot_push_held, 0)))
        return CHUNK_FAILS;
    hotspot_hold(home, &frame);
    walk->has_frame = true;
    return CHUNK_GOES_ON;
}

/* Native code may have put anything in the register. */
INLINE bool hotspot_runs_java(struct walk_home *home)
{
    const struct hotspot_chunks *chunks = &hotspot_layout(home)->chunks;
    uint64_t thread = walk_sampled_register(home, HOTSPOT_THREAD_REGISTER);
    uint64_t *word = &hotspot_chunk_walk(home)->word;

    return walker_read(home, thread + chunks->thread_stack_at, word, sizeof(*word)) &&
           *word - walk_sampled_register(home, ARCH_SP_REGISTER) < STACK_MAX_BYTES &&
           walker_read(home, thread + chunks->thread_state_at, word, sizeof(uint32_t)) &&
           (uint32_t)*word == THREAD_IN_JAVA;
}

/* `reference` is the address on the stack of that of the Continuation. */
WALKER_ROUTINE(hotspot_open_continuation, uint64_t reference)
{
    WALKER_ENTER(false);

    const struct hotspot_chunks *chunks = &hotspot_layout(home)->chunks;
    struct hotspot_chunk_walk *walk = hotspot_chunk_walk(home);

    walk->has_frame = false;
    walk->sp = walk->bottom = walk->start = walk->len = 0;
    if (!chunks->collector || walk->is_yielding ||
        (chunks->thread_state_at && !hotspot_runs_java(home)))
        return false;
    /* What the walk has of the stack may be from before a collection that has just ended. */
    walk->collections = hotspot_quiet_collections(home);
    if (!walk->collections || !walker_read(home, reference, &walk->next, sizeof(walk->next)) ||
        !hotspot_is_current(home, walk->next))
        return false;
    walk->next += chunks->tail_at;
    return true;
}

/* Pushes all frames but the last, which it leaves in `held`. Returns whether that is the thread's
 * first. It is no routine, since a step's own calls are as deep as calls may go. */
INLINE bool hotspot_walk_chunks(struct walk_home *home, uint64_t reference)
{
    int step = WALKER_CALL(hotspot_open_continuation, reference) ? CHUNK_GOES_ON : CHUNK_FAILS;

    for (int i = 0; i < RUNTIME_MAX_FRAMES && step == CHUNK_GOES_ON; i++)
        step = WALKER_CALL(hotspot_step_in_chunks, 0);
    return step == CHUNK_ENDS && hotspot_chunk_walk(home)->has_frame;
}

/* The entry says how many words of arguments lie below it, and its caller is Java code. */
INLINE bool hotspot_is_entry(struct walk_home *home, uint64_t sp, uint64_t distance)
{
    uint64_t entry = sp + distance;
    uint64_t word;

    if (!walk_read_word(home, entry + ENTRY_FLAGS_AND_ARGUMENT_WORDS, &word) ||
        (uint32_t)word > 1 || ((word >> 32) + 1) / 2 * 16 != distance)
        return false;
    if (!walk_read_word(home, entry + ENTRY_CONTINUATION, &word) || word < ARCH_PAGE_BYTES ||
        word % 8)
        return false;
    return walk_read_word(home, entry + ENTRY_BYTES + 8, &word) &&
           hotspot_is_code(home, walk_unsigned(word));
}

/* Returns its distance from the stack pointer of the return barrier; ENTRY_MAX_DISTANCE_BYTES for
 * none, and for a barrier too many. */
WALKER_ROUTINE(hotspot_find_entry, uint64_t sp)
{
    WALKER_ENTER(ENTRY_MAX_DISTANCE_BYTES);

    uint64_t distance = 0;

    if (hotspot_chunk_walk(home)->barrier_count++ >= MAX_RETURN_BARRIERS)
        return ENTRY_MAX_DISTANCE_BYTES;
    while (distance < ENTRY_MAX_DISTANCE_BYTES && !hotspot_is_entry(home, sp, distance))
        distance += 16;
    return (int)distance;
}

/* By the time that userspace has a copy of the stack, the thread has changed its chunks. */
#ifdef __bpf__
#define WALKS_AT_THE_SAMPLE true
#else
#define WALKS_AT_THE_SAMPLE false
#endif

/* `frame` is the barrier's, and becomes the entry's. Where frames are missing, the last one says
 * so. */
INLINE bool hotspot_step_return_barrier(struct walk_home *home, struct frame_registers *registers,
                                        struct runtime_frame *frame)
{
    uint64_t distance = (uint32_t)WALKER_CALL(hotspot_find_entry, registers->sp);
    uint64_t entry = registers->sp + distance;

    if (distance >= ENTRY_MAX_DISTANCE_BYTES)
        return false;
    hotspot_hold(home, frame);

    bool is_whole = WALKS_AT_THE_SAMPLE && hotspot_walk_chunks(home, entry + ENTRY_CONTINUATION);

    WALKER_CALL(hotspot_push_held, is_whole ? 0 : RUNTIME_FRAME_LACKS_CALLER);
    *frame = (struct runtime_frame){.kind = HOTSPOT_CONTINUATION_ENTRY};
    return hotspot_return(home, registers, entry + ENTRY_BYTES + sizeof(struct frame_record), true);
}
