/* The one way to read foreign bytes: little-endian, unaligned, never past the end.
 *
 * A read that does not fit gives zero and sets `failed`, which stays set, so a parser may read a
 * whole record and check once. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/bytes.h"

struct cursor {
    const uint8_t *data;
    size_t len;
    size_t position;
    bool failed;
};

static inline struct cursor cursor_over(struct span span)
{
    return (struct cursor){.data = span.data, .len = span.len};
}

static inline size_t cursor_left(const struct cursor *cursor)
{
    return cursor->len - cursor->position;
}

static inline void cursor_fail(struct cursor *cursor)
{
    cursor->failed = true;
    cursor->position = cursor->len;
}

static inline void cursor_seek(struct cursor *cursor, uint64_t position)
{
    if (cursor->failed || position > cursor->len)
        cursor_fail(cursor);
    else
        cursor->position = position;
}

/* The next `len` bytes, or an empty span. */
static inline struct span cursor_span(struct cursor *cursor, uint64_t len)
{
    if (len > cursor_left(cursor))
        cursor_fail(cursor);
    if (cursor->failed || !len)
        return (struct span){0};
    cursor->position += len;
    return (struct span){cursor->data + cursor->position - len, len};
}

static inline void cursor_read(struct cursor *cursor, void *out, size_t len)
{
    struct span span = cursor_span(cursor, len);

    if (span.data)
        memcpy(out, span.data, len);
    else
        memset(out, 0, len);
}

#define CURSOR_READER(bits)                                                                        \
    static inline uint##bits##_t cursor_u##bits(struct cursor *cursor)                             \
    {                                                                                              \
        uint##bits##_t value;                                                                      \
        cursor_read(cursor, &value, sizeof(value));                                                \
        return value;                                                                              \
    }

CURSOR_READER(8)
CURSOR_READER(16)
CURSOR_READER(32)
CURSOR_READER(64)

uint64_t cursor_uleb128(struct cursor *cursor);
int64_t cursor_sleb128(struct cursor *cursor);

/* A NUL-terminated string, in place. Gives "" where the NUL is missing. */
const char *cursor_string(struct cursor *cursor);
