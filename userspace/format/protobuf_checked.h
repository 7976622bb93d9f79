/* Reads protobuf fields of an expected shape, with an error for any other. */
#pragma once

#include <inttypes.h>

#include "base/error.h"
#include "base/u64_list.h"
#include "format/protobuf.h"

static inline struct error *protobuf_expect(const struct protobuf_field *field,
                                            enum protobuf_wire wire)
{
    if (field->wire != wire)
        return error_new("field %" PRIu64 " has the wrong wire type", field->number);
    return NULL;
}

static inline struct error *protobuf_check_end(const struct cursor *cursor)
{
    return cursor->failed ? error_new("a field in it is malformed") : NULL;
}

/* Reads a message's fields below `end`, which are all numbers, into a zeroed `out`. */
static inline struct error *protobuf_read_numbers(const struct protobuf_field *message,
                                                  uint64_t *out, size_t end)
{
    struct cursor cursor = cursor_over(message->bytes);
    struct protobuf_field field;

    TRY(protobuf_expect(message, PROTOBUF_BYTES));
    while (protobuf_next(&cursor, &field)) {
        if (field.number >= end)
            continue;
        TRY(protobuf_expect(&field, PROTOBUF_VARINT));
        out[field.number] = field.value;
    }
    return protobuf_check_end(&cursor);
}

/* Appends a repeated number, packed or not. */
static inline struct error *protobuf_read_list(const struct protobuf_field *field,
                                               struct u64_list *out, size_t max, const char *what)
{
    struct cursor cursor = cursor_over(field->bytes);

    if (field->wire == PROTOBUF_VARINT)
        VEC_PUSH(out, field->value);
    else
        TRY(protobuf_expect(field, PROTOBUF_BYTES));
    while (cursor_left(&cursor) && out->len <= max)
        VEC_PUSH(out, protobuf_varint(&cursor));
    if (out->len > max)
        return error_new("more than the limit of %zu %s", max, what);
    return protobuf_check_end(&cursor);
}
