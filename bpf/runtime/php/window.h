/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Reads of one kind of object. A read costs more than its bytes do, so where an object lies near
 * the last of its kind, as calls and a class's methods do, its neighbours are read with it. */
#pragma once

#include "runtime/php/layout.h"
#include "runtime/walker.h"

#define PHP_WINDOW_BYTES 2048 /* a part of a page, so that it adds no fault */

enum php_window_kind {
    PHP_CALLS,
    PHP_FUNCTIONS,
    PHP_OPS,
    PHP_NAMES,
    PHP_WINDOW_COUNT
};

struct PHP_VIEW php_window {
    uint64_t start;
    uint64_t len;
    uint8_t bytes[PHP_WINDOW_BYTES + 2 * PHP_FUNCTION_MAX_BYTES];
};

/* Keeps the compiler from dropping a bound that the verifier needs to see. */
INLINE uint64_t php_opaque(uint64_t value)
{
    __asm__ volatile("" : "+r"(value));
    return value;
}

/* The windows start the walker's buffer. */
INLINE struct php_window *php_window(struct walk_home *home, uint64_t kind)
{
    return (struct php_window *)walker_memory(home)->buffer + kind;
}

WALKER_ROUTINE(php_window_fill, uint64_t kind, uint64_t address, uint64_t size)
{
    WALKER_ENTER(false);

    struct php_window *window = php_window(home, php_opaque(kind) % PHP_WINDOW_COUNT);
    bool is_near = address - window->start + PHP_WINDOW_BYTES < 3ULL * PHP_WINDOW_BYTES;
    uint64_t start = address;
    uint64_t len = size;

    if (is_near || kind == PHP_CALLS) {
        start -= address % PHP_WINDOW_BYTES;
        len += address - start;
        /* Callers lie below their callees. */
        if (len < PHP_WINDOW_BYTES && kind != PHP_CALLS)
            len = PHP_WINDOW_BYTES;
    }
    window->start = start;
    window->len = 0;
    len = php_opaque(len);
    if (len > PHP_WINDOW_BYTES + PHP_FUNCTION_MAX_BYTES ||
        !walker_read(home, start, window->bytes, len))
        return false;
    window->len = len;
    return true;
}

INLINE bool php_window_holds(const struct php_window *window, uint64_t address, uint64_t size)
{
    uint64_t offset = address - window->start;

    return offset < PHP_WINDOW_BYTES && offset + size <= window->len;
}

INLINE const void *php_window_at(const struct php_window *window, uint64_t address)
{
    return window->bytes + (php_opaque(address - window->start) & (PHP_WINDOW_BYTES - 8));
}

/* The object, until the next read of its kind; or NULL. */
INLINE const void *php_view(struct walk_home *home, enum php_window_kind kind, uint64_t address,
                            uint64_t size)
{
    const struct php_window *window = php_window(home, kind);

    if (address % sizeof(uint64_t) || (!php_window_holds(window, address, size) &&
                                       !WALKER_CALL(php_window_fill, kind, address, size)))
        return 0;
    return php_window_at(window, address);
}
