/* Decides which allocations are sampled: each thread counts down a random distance in bytes. */
#pragma once

#include "entries.h"

struct countdown {
    word left; /* one more than the distance; 0 where none is drawn */
    uint64_t random;
    word tail_calls; /* nested calls that came from call_guarded */
};

extern __thread
    __attribute__((tls_model("initial-exec"), visibility("hidden"))) struct countdown countdown;

/* The fast path. Returns false, and changes nothing, where countdown_takes has to decide. */
static inline bool countdown_passes(word size)
{
    word left = countdown.left;

    if (__builtin_expect(size >= left, 0))
        return false;
    countdown.left = left - size;
    return true;
}

/* Whether the allocation is sampled. If so, no distance is drawn until the next call. */
bool countdown_takes(word size);

/* The bytes that a sampled block stands for. */
word countdown_weigh(word size);
