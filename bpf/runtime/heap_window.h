/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Reads of one kind of object, within one sample. A read costs as much as a further kilobyte does.
 * So where an object lies near the last of its kind, as the functions of one file do, the read goes
 * on in that direction, and otherwise it takes the object alone.
 *
 * The windows start the walker's buffer, which does not travel with a stack copy. */
#pragma once

#include "runtime/walker.h"

#define HEAP_WINDOW_BYTES 2048
#define HEAP_OBJECT_MAX_BYTES 256
#define HEAP_MAX_WINDOWS 4
#define HEAP_NEAR_BYTES 512
#define HEAP_OBJECTS_AHEAD 12

struct __attribute__((may_alias)) heap_window {
    uint64_t start;
    uint64_t len;
    uint64_t last; /* the address of the last object */
    uint8_t bytes[HEAP_WINDOW_BYTES + 2 * HEAP_OBJECT_MAX_BYTES];
};
_Static_assert(HEAP_MAX_WINDOWS * sizeof(struct heap_window) <= WALKER_BUFFER_BYTES, "they fit");

INLINE struct heap_window *heap_window(struct walk_home *home, uint64_t kind)
{
    return (struct heap_window *)walker_memory(home)->buffer + kind;
}

INLINE void heap_windows_begin(struct walk_home *home, uint64_t count)
{
    for (uint64_t kind = 0; kind < count; kind++) {
        struct heap_window *window = heap_window(home, kind);

        window->start = window->len = window->last = 0;
    }
}

/* For a stack of calls, where each caller lies below its callee. */
INLINE void heap_window_expect_below(struct heap_window *window, uint64_t address)
{
    window->last = address + HEAP_NEAR_BYTES;
}

INLINE uint64_t heap_at_most(uint64_t value, uint64_t limit)
{
    return value < limit ? value : limit;
}

/* What it adds to the object is in the object's own page, and so adds no fault. */
WALKER_ROUTINE(heap_window_fill, uint64_t kind, uint64_t address, uint64_t size)
{
    WALKER_ENTER(false);

    struct heap_window *window = heap_window(home, walker_opaque(kind) % HEAP_MAX_WINDOWS);
    uint64_t rise = address - window->last;
    uint64_t below = 0;
    uint64_t above = 0;

    if (rise <= HEAP_NEAR_BYTES)
        above = heap_at_most(rise * HEAP_OBJECTS_AHEAD, -(address + size) % ARCH_PAGE_BYTES);
    else if (-rise <= HEAP_NEAR_BYTES)
        below = heap_at_most(-rise * HEAP_OBJECTS_AHEAD, address % ARCH_PAGE_BYTES);
    below = heap_at_most(below, HEAP_WINDOW_BYTES - sizeof(uint64_t));

    uint64_t len = walker_opaque(below + size + heap_at_most(above, HEAP_WINDOW_BYTES));

    window->start = address - below;
    window->len = 0;
    if (len > HEAP_WINDOW_BYTES + HEAP_OBJECT_MAX_BYTES ||
        address - ARCH_PAGE_BYTES >= WALK_MAX_USER_ADDRESS ||
        !walker_read(home, window->start, window->bytes, len))
        return false;
    window->len = len;
    return true;
}

INLINE bool heap_window_holds(const struct heap_window *window, uint64_t address, uint64_t size)
{
    uint64_t offset = address - window->start;

    return offset < HEAP_WINDOW_BYTES && offset + size <= window->len;
}

INLINE const void *heap_window_at(const struct heap_window *window, uint64_t address)
{
    return window->bytes + (walker_opaque(address - window->start) & (HEAP_WINDOW_BYTES - 8));
}

/* The object, until the next read of its kind; or NULL. */
INLINE const void *heap_view(struct walk_home *home, uint64_t kind, uint64_t address, uint64_t size)
{
    struct heap_window *window = heap_window(home, kind);

    if (address % sizeof(uint64_t) || (!heap_window_holds(window, address, size) &&
                                       !WALKER_CALL(heap_window_fill, kind, address, size)))
        return 0;
    window->last = address;
    return heap_window_at(window, address);
}
