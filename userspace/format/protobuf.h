/* Walks the fields of a protobuf message in place, for pprof's long tables: samples, locations and
 * functions. protobuf-c is slower for each entry (`make bench B=protobuf`), and would unpack a
 * whole profile to many times its size. Every other message goes through protobuf-c. */
#pragma once

#include "base/cursor.h"

enum protobuf_wire {
    PROTOBUF_VARINT = 0,
    PROTOBUF_FIXED64 = 1,
    PROTOBUF_BYTES = 2,
    PROTOBUF_FIXED32 = 5,
};

struct protobuf_field {
    uint64_t number;
    enum protobuf_wire wire;
    uint64_t value;    /* of a number */
    struct span bytes; /* of PROTOBUF_BYTES */
};

static inline uint64_t protobuf_varint(struct cursor *cursor)
{
    const uint8_t *at = cursor_left(cursor) >= 2 ? cursor->data + cursor->position : NULL;

    if (at && at[0] < 0x80) {
        cursor->position++;
        return at[0];
    }
    if (at && at[1] < 0x80) {
        cursor->position += 2;
        return (at[0] & 0x7fU) | (uint64_t)at[1] << 7;
    }
    if (at && cursor_left(cursor) >= 3 && at[2] < 0x80) {
        cursor->position += 3;
        return (at[0] & 0x7fU) | (at[1] & 0x7fU) << 7 | (uint64_t)at[2] << 14;
    }
    return cursor_uleb128(cursor);
}

/* Returns false at the end, and at a malformed field, which also fails the cursor. */
static inline bool protobuf_next(struct cursor *cursor, struct protobuf_field *out)
{
    if (!cursor_left(cursor))
        return false;

    uint64_t tag = protobuf_varint(cursor);

    *out = (struct protobuf_field){.number = tag >> 3, .wire = (enum protobuf_wire)(tag & 7)};
    if (out->wire == PROTOBUF_VARINT)
        out->value = protobuf_varint(cursor);
    else if (out->wire == PROTOBUF_BYTES)
        out->bytes = cursor_span(cursor, protobuf_varint(cursor));
    else if (out->wire == PROTOBUF_FIXED64)
        out->value = cursor_u64(cursor);
    else if (out->wire == PROTOBUF_FIXED32)
        out->value = cursor_u32(cursor);
    else
        cursor_fail(cursor);
    if (!out->number)
        cursor_fail(cursor);
    return !cursor->failed;
}
