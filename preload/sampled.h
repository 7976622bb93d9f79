/* The set of the sampled blocks that are live. It takes no lock.
 *
 * A free first reads one counter, which is zero unless a sampled block has the same hash. Behind
 * the counters stands an exact table, since a counter may only fall for a block that raised it. */
#pragma once

#include "entries.h"

#define SAMPLED_COUNTER_BITS 18

extern __attribute__((visibility("hidden"))) uint8_t sampled_counters[1 << SAMPLED_COUNTER_BITS];

static inline uint8_t *sampled_counter(word block)
{
    return &sampled_counters[(uint32_t)block * 0x9e3779b1U >> (32 - SAMPLED_COUNTER_BITS)];
}

static inline bool sampled_may_have(word block)
{
    return LOAD(*sampled_counter(block));
}

/* Only the thread that owns a block may call these for it. */
void sampled_add(word block);

/* Returns true for every block that was added. Once memory has run out, it may for others too. */
bool sampled_remove(word block);
