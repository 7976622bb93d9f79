/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Tells whether an address in the code cache still belongs to the code that it did earlier. */
#pragma once

#include "runtime/hotspot/blob.h"

#define STAMP_OF_STATE 0x0000ffff
#define STAMP_OF_COLLECTIONS 0xffff0000

INLINE uint64_t hotspot_mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

/* A hash that changes whenever a block is made or freed, or 0. It covers each heap's allocator and,
 * since that can come back to what it was, the counts of compilations and of unloadings. */
INLINE uint64_t hotspot_code_state(struct walk_home *home)
{
    const struct hotspot_layout *layout = walker_layout(home);
    uint64_t *words = (uint64_t *)walker_memory(home)->buffer;

    if (!layout->compilations || !walker_read(home, layout->compilations, words, 8))
        return 0;

    uint64_t hash =
        hotspot_mix(layout->identity, words[0] << 32 | hotspot_state(home)->unload_check);

    for (int i = 0; i < HOTSPOT_MAX_HEAPS && layout->heaps[i].allocator; i++) {
        if (!walker_read(home, layout->heaps[i].allocator, words, 8ULL * HOTSPOT_ALLOCATOR_WORDS))
            return 0;
        for (int word = 0; word < HOTSPOT_ALLOCATOR_WORDS; word++)
            hash = hotspot_mix(hash, words[word]);
    }
    return hash;
}

/* Two halves, each 0 where it is not known. Code that was on a stack is still there if the code
 * cache has not changed, or if it takes a collection to free code and none has begun. */
INLINE uint32_t hotspot_code_stamp(struct walk_home *home)
{
    const struct hotspot_layout *layout = walker_layout(home);
    uint64_t state = hotspot_code_state(home);
    uint32_t stamp = state ? (uint32_t)(state | 1) & STAMP_OF_STATE : 0;
    uint32_t collections;

    if (layout->collections &&
        walker_read(home, layout->collections, &collections, sizeof(collections)))
        stamp |= (collections << 1 | 1) << 16;
    return stamp;
}

WALKER_ROUTINE(hotspot_take_stamp, uint64_t unused)
{
    WALKER_ENTER(false);

    walker_opaque(unused);
    hotspot_state(home)->code_stamp = hotspot_code_stamp(home);
    return true;
}

#ifdef __bpf__

#define WALKER_BEFORE_COPY() hotspot_take_stamp(0)
#define hotspot_code_begin(home) (void)0
#define hotspot_may_be_replaced(home) false

#else

/* Userspace begins a walk only for a thread that stands still. */
#define hotspot_code_begin(home) hotspot_take_stamp(home, 0)

INLINE bool hotspot_may_be_replaced(struct walk_home *home)
{
    uint32_t then = hotspot_state(home)->code_stamp;
    uint32_t changes = then ? then ^ hotspot_code_stamp(home) : 0;

    return (!(then & STAMP_OF_STATE) || changes & STAMP_OF_STATE) &&
           (!(then & STAMP_OF_COLLECTIONS) || changes & STAMP_OF_COLLECTIONS);
}

#endif
