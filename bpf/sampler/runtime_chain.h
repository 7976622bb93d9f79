/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* A sample's runtime frames, and how they reach the collector. */
#pragma once

#include "sampler/walk_home.h"

#define SEEN_FRAME_SLOTS (32 * 1024)
#define SEEN_FRAMES_PER_CALL 16

/* Apart from the walk's home: together they would be too large for a per-CPU value. */
struct runtime_draft {
    struct runtime_record record;
    struct runtime_frame frames[RUNTIME_MAX_FRAMES];
};

PER_CPU_VALUE(runtime_drafts, struct runtime_draft);

/* Hashes of the frames that the collector has been sent. A collision costs a wake-up. */
struct seen_frames {
    uint32_t slots[SEEN_FRAME_SLOTS];
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct seen_frames);
} seen_frames SEC(".maps");

INLINE uint64_t runtime_frame_hash(uint64_t seed, const struct runtime_frame *frame, uint64_t rest)
{
    return hash_mix(hash_mix(hash_mix(seed, frame->object), frame->detail),
                    frame->check | (uint64_t)frame->kind << 32 | rest << 40);
}

INLINE bool walker_push(struct walk_home *home, struct runtime_frame frame)
{
    struct runtime_draft *draft = array_at(&runtime_drafts, 0);
    uint64_t count = home->runtime.frame_count;

    /* Two tests: where clang makes one of them, a verifier loses the bound and starts over. */
    if (!draft)
        return false;
    OPAQUE(count);
    if (count >= RUNTIME_MAX_FRAMES) {
        home->runtime.is_too_deep = true;
        return false;
    }
    frame.native_depth = (uint16_t)home->caller_count;
    draft->frames[count] = frame;
    home->runtime.frame_count = count + 1;
    home->runtime.hash = runtime_frame_hash(home->runtime.hash, &frame,
                                            frame.flags | (uint64_t)frame.native_depth << 8);
    return true;
}

INLINE void runtime_note_chain(const struct walk_home *home, struct sample *sample)
{
    if (home->runtime.is_walking && home->runtime.frame_count)
        sample->runtime_chain = home->runtime.hash | 1ULL << 63;
}

/* Returns whether any of them was new. */
__attribute__((noinline)) int see_some_frames(uint64_t first, uint64_t count, uint64_t seed)
{
    const struct runtime_draft *draft = array_at(&runtime_drafts, 0);
    struct seen_frames *set = array_at(&seen_frames, 0);
    uint64_t differences = 0;

    if (!draft || !set)
        return false;
#pragma clang loop unroll(disable)
    for (uint64_t step = 0; step < SEEN_FRAMES_PER_CALL; step++) {
        uint64_t index = first + step;

        OPAQUE(index);
        if (index >= count)
            break;

        uint64_t hash = runtime_frame_hash(seed, &draft->frames[index % RUNTIME_MAX_FRAMES], 0);
        uint32_t *slot = &set->slots[hash % SEEN_FRAME_SLOTS];

        differences |= *slot ^ hash >> 32;
        *slot = hash >> 32;
    }
    return differences != 0;
}

__attribute__((noinline)) int see_frames(uint64_t count, uint64_t seed)
{
    int has_new = false;

#pragma clang loop unroll(disable)
    for (uint64_t first = 0; first < RUNTIME_MAX_FRAMES; first += SEEN_FRAMES_PER_CALL) {
        uint64_t left = count - first;

        OPAQUE(left);
        if ((int64_t)left <= 0)
            break;
        has_new |= see_some_frames(first, count, seed);
    }
    return has_new;
}

/* A new frame has to be named before its object is freed, so it wakes the collector. */
INLINE bool runtime_send_chain(const struct sample *sample, uint32_t phase)
{
    struct runtime_draft *draft = array_at(&runtime_drafts, 0);
    const struct walk_home *home = array_at(&walk_homes, 0);
    uint64_t hash = sample->runtime_chain;

    if (!hash || ring_has_sent(hash))
        return true;
    if (!draft || !home)
        return false;

    uint64_t count = home->runtime.frame_count;
    bool has_new = see_frames(count, home->runtime.seed);

    draft->record = (struct runtime_record){.chain = {RECORD_RUNTIME, PHASE_EPOCH(phase), hash},
                                            .pid = sample->pid,
                                            .image = sample->image,
                                            .time_ns = sample->time_ns};
    OPAQUE(count);
    return count <= RUNTIME_MAX_FRAMES &&
           ring_send_once(hash, draft, sizeof(draft->record) + count * sizeof(*draft->frames),
                          has_new);
}
