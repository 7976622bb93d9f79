/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Reads objects from a list of addresses, with one read for each run of them that lie close
 * together.
 *
 * A read costs as much as a further two or three kilobytes do. The functions of one module tend to
 * be near each other, but in no order, since CPython's allocator fills holes. So no read can guess
 * what is needed next, and the addresses are collected first. */
#pragma once

#include "runtime/walker.h"

#define PYTHON_OBJECT_MAX_BYTES 256

/* Objects start within this much of a span's start. */
#define PYTHON_SPAN_BYTES 8192

/* The widest gap in a run. It is under a page, so a read touches no page that holds none of the
 * run's objects, and adds no fault. */
#define PYTHON_GAP_BYTES 3584

#define PYTHON_LIST_LEN 32
#define PYTHON_LIST_COUNT 4

/* Before a loop that the verifier should see as one. */
#ifdef __bpf__
#define PYTHON_ROLLED _Pragma("clang loop unroll(disable)")
#else
#define PYTHON_ROLLED
#endif

typedef uint64_t __attribute__((may_alias)) python_word;
typedef uint32_t __attribute__((may_alias)) python_int;

/* It starts the walker's buffer. */
struct __attribute__((may_alias)) python_span {
    uint64_t start;
    uint64_t len;
    uint64_t reach; /* an object that starts less than this far in was read in full */
    uint8_t bytes[PYTHON_SPAN_BYTES + 2 * PYTHON_OBJECT_MAX_BYTES];

    /* The lists, one after another. Each ends in 0, and a 0 within ends a run. */
    uint64_t addresses[PYTHON_LIST_COUNT * PYTHON_LIST_LEN];
};

INLINE struct python_span *python_span(struct walk_home *home)
{
    return (struct python_span *)walker_memory(home)->buffer;
}

INLINE uint64_t python_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

INLINE uint64_t python_word_in(const uint8_t *object, uint64_t at)
{
    return *(const python_word *)&object[walker_opaque(at) & (PYTHON_OBJECT_MAX_BYTES - 8)];
}

INLINE uint32_t python_int_in(const uint8_t *object, uint64_t at)
{
    return *(const python_int *)&object[walker_opaque(at) & (PYTHON_OBJECT_MAX_BYTES - 4)];
}

INLINE void python_span_clear(struct python_span *span)
{
    span->start = span->len = span->reach = 0;
}

INLINE bool python_span_holds(const struct python_span *span, uint64_t address, uint64_t size)
{
    uint64_t distance = address - span->start;

    return distance < PYTHON_SPAN_BYTES && distance + size <= span->len;
}

/* For an object of the size that the span was read for. */
INLINE bool python_span_reaches(const struct python_span *span, uint64_t address)
{
    return address - span->start < span->reach;
}

INLINE const uint8_t *python_span_at(const struct python_span *span, uint64_t address)
{
    return span->bytes + (walker_opaque(address - span->start) & (PYTHON_SPAN_BYTES - 8));
}

/* The first `skip` bytes are left as they were. `len` is at least `object_bytes`. */
INLINE bool python_span_read(struct walk_home *home, uint64_t start, uint64_t len, uint64_t skip,
                             uint64_t object_bytes)
{
    struct python_span *span = python_span(home);
    uint64_t size = walker_opaque(len - skip);

    span->start = start;
    span->len = len;
    span->reach = python_min(len - object_bytes + 1, PYTHON_SPAN_BYTES);
    if (size <= PYTHON_SPAN_BYTES + PYTHON_OBJECT_MAX_BYTES &&
        start - ARCH_PAGE_BYTES < WALK_MAX_USER_ADDRESS &&
        walker_read(home, start + skip, span->bytes + walker_opaque(skip) % PYTHON_OBJECT_MAX_BYTES,
                    size))
        return true;
    span->len = span->reach = 0;
    return false;
}

/* Reads the run that starts at an index: of each object, the bytes from `skip` to `size`. Up to
 * `ahead` more follow the highest, where that adds no page. */
WALKER_ROUTINE(python_span_load, uint64_t index, uint64_t skip, uint64_t size, uint64_t ahead)
{
    WALKER_ENTER(false);

    struct python_span *span = python_span(home);
    uint64_t first = walker_opaque(index);

    if (first > (PYTHON_LIST_COUNT - 1) * PYTHON_LIST_LEN)
        return false;

    const uint64_t *listed = &span->addresses[first];

    /* They are kept in memory, where the verifier does not follow their values. */
    volatile uint64_t *lowest = &span->start;
    volatile uint64_t *width = &span->len;

    *lowest = listed[0];
    *width = 0;
    PYTHON_ROLLED
    for (uint64_t step = 1; step < PYTHON_LIST_LEN; step++) {
        uint64_t rise = listed[step] - *lowest;

        if (rise <= *width)
            continue;
        if (rise <= *width + PYTHON_GAP_BYTES && rise < PYTHON_SPAN_BYTES) {
            *width = rise;
        } else if (-rise <= PYTHON_GAP_BYTES && *width - rise < PYTHON_SPAN_BYTES) {
            *width -= rise;
            *lowest += rise;
        } else {
            break;
        }
    }

    uint64_t len = *width + size;

    return python_span_read(
        home, *lowest, len + python_min(ahead, -(*lowest + len) % ARCH_PAGE_BYTES), skip, size);
}

/* The object at an index, until the next view; or NULL. The span has to be cleared where `skip`
 * or `size` changes. */
INLINE const uint8_t *python_view(struct walk_home *home, uint64_t index, uint64_t skip,
                                  uint64_t size, uint64_t ahead)
{
    const struct python_span *span = python_span(home);
    uint64_t address = span->addresses[index];

    if (!python_span_reaches(span, address) &&
        (!address || !WALKER_CALL(python_span_load, index, skip, size, ahead)))
        return 0;
    return python_span_at(span, address);
}
