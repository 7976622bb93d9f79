/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Reads a thread-local variable of the sampled thread, for walker_begin and walker_next. */
#pragma once

#include "abi/thread_local.h"
#include "runtime/walker.h"

/* A thread that has never used a library's variables may have no block for them, or a vector that
 * is too short. The address is then 0 or garbage, so what it leads to has to be checked. */
INLINE uint64_t thread_local_address(struct walk_home *home, const struct thread_local *variable)
{
    uint64_t base = walker_thread_pointer(home);

    if (variable->dtv_entry &&
        (!walker_read(home, base + (uint64_t)(int64_t)variable->dtv_offset, &base, sizeof(base)) ||
         !walker_read(home, base + variable->dtv_entry, &base, sizeof(base))))
        return 0;
    return base - ARCH_PAGE_BYTES < WALK_MAX_USER_ADDRESS ? base + (uint64_t)variable->offset : 0;
}

/* The value of one that is a pointer, or 0. */
INLINE uint64_t thread_local_word(struct walk_home *home, const struct thread_local *variable)
{
    uint64_t word = thread_local_address(home, variable);

    return word && walker_read(home, word, &word, sizeof(word)) ? word : 0;
}
