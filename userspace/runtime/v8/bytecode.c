#include "runtime/v8/bytecode.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/cursor.h"

enum {
    WIDE_PREFIX,
    EXTRA_WIDE_PREFIX
};

/* Goes through a table of source positions. */
struct table {
    uint8_t *bytes;
    struct cursor cursor;
    int64_t size; /* of the code */
    int64_t offset;
    uint64_t position;
};

static struct table table_open(const struct v8_heap *heap, uint64_t table, int64_t size)
{
    size_t len = 0;
    uint8_t *bytes = v8_read_bytes(heap, table, &len);

    return (struct table){bytes, cursor_over((struct span){bytes, bytes ? len : 0}), size,
                          .offset = V8_ENTRY_OFFSET};
}

static struct table table_of(const struct v8_heap *heap, uint64_t bytecode)
{
    return table_open(heap, v8_field(heap, bytecode, heap->facts->bytecode_positions),
                      v8_smi(v8_field(heap, bytecode, heap->facts->array_length)));
}

static bool table_next(const struct v8_heap *heap, struct table *table)
{
    if (!cursor_left(&table->cursor))
        return false;
    table->offset += (uint32_t)cursor_uleb128(&table->cursor) >> heap->facts->position_flag_bits;

    uint64_t zigzag = cursor_uleb128(&table->cursor);

    table->position += zigzag >> 1 ^ -(zigzag & 1);
    table->cursor.failed |= table->offset > table->size;
    return !table->cursor.failed;
}

/* Returns whether it read as a table. */
static bool table_close(struct table *table)
{
    free(table->bytes);
    return !table->cursor.failed;
}

uint64_t v8_find_position(const struct v8_heap *heap, uint64_t table, int64_t offset, int64_t size)
{
    struct table entries = table_open(heap, table, size);
    uint64_t found = 0;

    while (table_next(heap, &entries)) {
        if (entries.offset <= offset)
            found = entries.position;
    }
    return table_close(&entries) ? found : 0;
}

static struct v8_range positions_of(const struct v8_heap *heap, uint64_t bytecode, int64_t first,
                                    int64_t last)
{
    const struct v8_range none = {V8_NO_POSITION, V8_NO_POSITION};
    struct table entries = table_of(heap, bytecode);
    struct v8_range found = none;

    while (table_next(heap, &entries)) {
        int32_t position = v8_position_in_script(entries.position);

        if (entries.offset <= first)
            found = (struct v8_range){position, position};
        else if (entries.offset <= last)
            found = (struct v8_range){MIN(found.first, position), MAX(found.last, position)};
    }
    return table_close(&entries) && last < entries.size && found.first >= 0 ? found : none;
}

int32_t v8_bytecode_position(const struct v8_heap *heap, uint64_t bytecode, int64_t offset)
{
    return positions_of(heap, bytecode, offset, offset).first;
}

struct v8_range v8_bytecode_positions(const struct v8_heap *heap, uint64_t bytecode,
                                      struct v8_range offsets)
{
    return positions_of(heap, bytecode, offsets.first, offsets.last);
}

/* An operand has 1 << scale bytes. Any scale but 0 takes a prefix. */
static size_t operand_scale(struct span bytes)
{
    return bytes.len > 1 && bytes.data[0] <= EXTRA_WIDE_PREFIX ? bytes.data[0] + 1u : 0;
}

size_t v8_bytecode_size(const struct v8_facts *facts, struct span bytes)
{
    size_t scale = operand_scale(bytes);
    size_t prefix = scale > 0;
    size_t size = bytes.len ? facts->bytecode_sizes[scale][bytes.data[prefix]] : 0;

    return size ? prefix + size : 0;
}

bool v8_bytecode_loop(const struct v8_heap *heap, uint64_t bytecode, struct v8_range offsets,
                      struct v8_range *out)
{
    size_t len = 0;
    AUTO_FREE uint8_t *bytes = v8_read_bytes(heap, bytecode, &len);

    for (size_t at = 0, size; bytes && at < len; at += size) {
        struct span rest = {bytes + at, len - at};
        size_t scale = operand_scale(rest);
        size_t opcode = at + (scale > 0);
        size_t width = (size_t)1 << scale;
        uint32_t distance = 0;

        size = v8_bytecode_size(heap->facts, rest);
        if (!size)
            break;
        if (bytes[opcode] != heap->facts->jump_loop || (int64_t)at < offsets.last ||
            width >= len - opcode)
            continue;
        memcpy(&distance, bytes + opcode + 1, width);
        if (distance <= opcode && (int64_t)(opcode - distance) <= offsets.first) {
            *out = (struct v8_range){(int32_t)(opcode - distance), (int32_t)at};
            return true;
        }
    }
    return false;
}

bool v8_bytecode_loop_at(const struct v8_heap *heap, uint64_t bytecode, int32_t position,
                         struct v8_range *out)
{
    struct table entries = table_of(heap, bytecode);
    int32_t offset = V8_ENTRY_OFFSET;

    while (table_next(heap, &entries)) {
        if (v8_position_in_script(entries.position) == position)
            offset = (int32_t)entries.offset;
    }
    return table_close(&entries) && offset >= 0 &&
           v8_bytecode_loop(heap, bytecode, (struct v8_range){offset, offset}, out) &&
           out->last == offset;
}
