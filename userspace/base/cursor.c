#include "base/cursor.h"

static uint64_t read_leb128(struct cursor *cursor, bool is_signed)
{
    uint64_t value = 0;

    for (unsigned shift = 0; shift < 64 && cursor_left(cursor); shift += 7) {
        uint8_t byte = cursor->data[cursor->position++];

        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte & 0x80)
            continue;
        if (is_signed && (byte & 0x40) && shift + 7 < 64)
            value |= UINT64_MAX << (shift + 7);
        return value;
    }
    cursor_fail(cursor);
    return 0;
}

uint64_t cursor_uleb128(struct cursor *cursor)
{
    return read_leb128(cursor, false);
}

int64_t cursor_sleb128(struct cursor *cursor)
{
    return (int64_t)read_leb128(cursor, true);
}

const char *cursor_string(struct cursor *cursor)
{
    size_t left = cursor_left(cursor);
    size_t len = left ? strnlen((const char *)cursor->data + cursor->position, left) : 0;
    struct span span = cursor_span(cursor, len + 1);

    return span.data ? (const char *)span.data : "";
}
