/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* A thread's last Java frame, which HotSpot notes in its JavaThread before it calls native code. */
#pragma once

#include "runtime/hotspot/machine.h"

/* glibc keeps the first values of pthread_setspecific in a thread's block, each after its
 * generation. One of them is the JavaThread. */
#define THREAD_VALUE_COUNT 32

/* Nothing else holds, just there, an address in this stack that goes with code in the cache. */
INLINE bool hotspot_read_anchor(struct walk_home *home, uint64_t thread,
                                struct frame_registers *out)
{
    const struct hotspot_layout *layout = walker_layout(home);
    struct hotspot_anchor anchor;

    if (thread < ARCH_PAGE_BYTES ||
        !walker_read(home, thread + layout->anchor, &anchor, sizeof(anchor)) ||
        anchor.sp - walk_sampled_register(home, ARCH_SP_REGISTER) >= STACK_MAX_BYTES ||
        (!anchor.ip && !walker_read(home, anchor.sp - 8, &anchor.ip, sizeof(anchor.ip))))
        return false;
    *out = (struct frame_registers){.ip = anchor.ip, .sp = anchor.sp, .fp = anchor.fp};
    if (ARCH_HAS_LINK_REGISTER)
        out->extra = anchor.sp; /* see hotspot_is_at_anchor */
    return hotspot_is_code(home, anchor.ip);
}

INLINE bool walker_find_last_frame(struct walk_home *home, struct frame_registers *out)
{
    const struct hotspot_layout *layout = walker_layout(home);
    uint64_t *words = (uint64_t *)walker_memory(home)->buffer;

    if (!layout->anchor ||
        !walker_read(home, walker_thread_pointer(home) + (uint64_t)THREAD_VALUES_OFFSET, words,
                     2 * sizeof(*words) * THREAD_VALUE_COUNT))
        return false;
    for (uint64_t i = 0; i < THREAD_VALUE_COUNT; i++) {
        if (hotspot_read_anchor(home, words[2 * i + 1], out))
            return true;
    }
    return false;
}
