/* Runs of bytes: `struct bytes` owns and grows, `struct span` borrows. */
#pragma once

#include <stdint.h>

#include "base/vec.h"

struct bytes {
    uint8_t *items;
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

#define AUTO_BYTES AUTO_VEC

struct span {
    const uint8_t *data;
    size_t len;
};

static inline struct span bytes_span(const struct bytes *bytes)
{
    return (struct span){bytes->items, bytes->len};
}

/* As protobuf and DWARF write it: seven bits to a byte, the lowest first. */
static inline void bytes_put_varint(struct bytes *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        VEC_PUSH(out, (uint8_t)(value | 0x80));
    VEC_PUSH(out, (uint8_t)value);
}
