/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Reads a user stack through a window: one helper call copies many frames. */
#pragma once

#include "arch/arch.h"
#include "sampler/state.h"

#define WINDOW_BYTES 2048
#define WINDOW_MAX_READ_BYTES 16

/* A frame's saved registers are read in any order, so a fill starts a little below its address. */
#define WINDOW_LEAD_BYTES 64

struct window {
    uint64_t start;
    uint64_t len;
    uint8_t bytes[WINDOW_BYTES + WINDOW_MAX_READ_BYTES];
};

/* Stays within the page. Its neighbours may be past the stack or never touched, and a fault would
 * fail the whole read, slowly. */
INLINE bool window_fill(struct window *window, uint64_t address, uint64_t size)
{
    uint64_t lead = address % ARCH_PAGE_BYTES;

    if (lead > WINDOW_LEAD_BYTES)
        lead = WINDOW_LEAD_BYTES;

    uint64_t start = address - lead;
    uint64_t len = ARCH_PAGE_BYTES - start % ARCH_PAGE_BYTES;

    if (len < lead + size)
        len = lead + size;
    OPAQUE(len);
    if (len > WINDOW_BYTES)
        len = WINDOW_BYTES;
    window->start = start;
    window->len = len;
    if (LIKELY(!bpf_probe_read_user(window->bytes, len, (const void *)start)))
        return true;
    window->len = 0;
    return false;
}

/* A global function, defined by the window's owner, that calls window_fill. Inlined at each read,
 * that would multiply the paths that the verifier has to follow. */
int window_refill(uint64_t address, uint64_t size);

/* Returns where the `size` bytes at `address` are in the window, or NULL. */
INLINE const uint64_t *window_view(struct window *window, uint64_t address, uint64_t size)
{
    uint64_t offset = address - window->start;

    if (UNLIKELY(offset >= WINDOW_BYTES || offset + size > window->len)) {
        if (!window_refill(address, size))
            return 0;
        offset = address - window->start;
    }
    OPAQUE(offset);
    return (const uint64_t *)(window->bytes + offset % WINDOW_BYTES);
}
