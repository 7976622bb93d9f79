/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Reads a user stack through a window: one helper call copies many frames. */
#pragma once

#include "arch/arch.h"
#include "sampler/state.h"

#define WINDOW_BYTES 2048
#define WINDOW_MAX_READ_BYTES 16

struct window {
    uint64_t start;
    uint64_t len;
    uint8_t bytes[WINDOW_BYTES + WINDOW_MAX_READ_BYTES];
};

/* Stops at the end of the page. The next one may be past the stack or never touched, and a fault
 * would fail the whole read, slowly. */
INLINE bool window_fill(struct window *window, uint64_t address, uint64_t size)
{
    uint64_t len = ARCH_PAGE_BYTES - address % ARCH_PAGE_BYTES;

    if (len < size)
        len = size;
    OPAQUE(len);
    if (len > WINDOW_BYTES)
        len = WINDOW_BYTES;
    window->start = address;
    window->len = len;
    if (LIKELY(!bpf_probe_read_user(window->bytes, len, (const void *)address)))
        return true;
    window->len = 0;
    return false;
}

/* Returns where the `size` bytes at `address` are in the window, or NULL. */
INLINE const uint64_t *window_view(struct window *window, uint64_t address, uint64_t size)
{
    uint64_t offset = address - window->start;

    OPAQUE(offset);
    if (UNLIKELY(offset >= WINDOW_BYTES || offset + size > window->len)) {
        if (!window_fill(window, address, size))
            return 0;
        offset = 0;
    }
    return (const uint64_t *)(window->bytes + offset);
}
