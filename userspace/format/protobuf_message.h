/* Builds and packs the messages that protobuf-c generates from proto/. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/bytes.h"

/* Starts a message's initializer: `Otlp__Line line = {MESSAGE(otlp__line), .line = 7}`. */
#define MESSAGE(name) .base = PROTOBUF_C_MESSAGE_INIT(&name##__descriptor)

/* Replaces what `out` holds. */
static inline struct span protobuf_pack(const ProtobufCMessage *message, struct bytes *out)
{
    out->len = 0;
    VEC_RESERVE(out, protobuf_c_message_get_packed_size(message) + 1); /* never NULL */
    out->len = protobuf_c_message_pack(message, out->items);
    return bytes_span(out);
}

static inline ProtobufCBinaryData protobuf_bytes(struct span bytes)
{
    return (ProtobufCBinaryData){bytes.len, (uint8_t *)bytes.data};
}
