/* Appends protobuf fields to a buffer. Only pprof's samples are written this way: see
 * `make bench B=protobuf`. */
#pragma once

#include "format/protobuf.h"

static inline void protobuf_put_tag(struct bytes *out, uint32_t field, enum protobuf_wire wire)
{
    bytes_put_varint(out, (uint64_t)field << 3 | wire);
}

/* Leaves out a zero. */
static inline void protobuf_put_number(struct bytes *out, uint32_t field, uint64_t value)
{
    if (!value)
        return;
    protobuf_put_tag(out, field, PROTOBUF_VARINT);
    bytes_put_varint(out, value);
}

static inline void protobuf_put_bytes(struct bytes *out, uint32_t field, struct span value)
{
    protobuf_put_tag(out, field, PROTOBUF_BYTES);
    bytes_put_varint(out, value.len);
    VEC_APPEND(out, value.data, value.len);
}

/* Moves a message or a packed list into `out`, and leaves `inner` empty for the next one. */
static inline void protobuf_put_inner(struct bytes *out, uint32_t field, struct bytes *inner)
{
    protobuf_put_bytes(out, field, bytes_span(inner));
    inner->len = 0;
}
