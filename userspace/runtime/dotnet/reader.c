#include "runtime/dotnet/reader.h"

#include <sys/param.h>

/* For one reader. It also ends any loop that hostile tables could keep going. */
#define MAX_BLOCK_READS 1024

void reader_open(struct reader *reader, block_source *source, void *context)
{
    reader->source = source;
    reader->context = context;
    reader->failed = false;
    reader->filled = 0;
}

static bool block_of_memory(void *memory, uint64_t place, uint8_t out[READER_BLOCK_BYTES])
{
    return target_read(memory, place, out, READER_BLOCK_BYTES);
}

void reader_open_memory(struct reader *reader, struct target_memory *memory)
{
    reader_open(reader, block_of_memory, memory);
}

static bool block_of_bytes(void *context, uint64_t place, uint8_t out[READER_BLOCK_BYTES])
{
    const struct bytes *bytes = context;

    if (place >= bytes->len)
        return false;
    memset(out, 0, READER_BLOCK_BYTES);
    memcpy(out, bytes->items + place, MIN(bytes->len - place, READER_BLOCK_BYTES));
    return true;
}

void reader_open_bytes(struct reader *reader, struct bytes *bytes)
{
    reader_open(reader, block_of_bytes, bytes);
}

/* Or NULL. */
static const uint8_t *block_at(struct reader *reader, uint64_t place)
{
    size_t oldest = reader->filled % READER_BLOCKS;

    if (reader->failed)
        return NULL;
    for (size_t i = 0; i < MIN(reader->filled, READER_BLOCKS); i++) {
        if (reader->places[i] == place)
            return reader->blocks[i];
    }
    reader->places[oldest] = place;
    reader->failed = ++reader->filled > MAX_BLOCK_READS ||
                     !reader->source(reader->context, place, reader->blocks[oldest]);
    return reader->failed ? NULL : reader->blocks[oldest];
}

void reader_read(struct reader *reader, uint64_t place, void *out, size_t len)
{
    for (size_t done = 0, part; done < len; done += part) {
        size_t offset = (place + done) % READER_BLOCK_BYTES;
        const uint8_t *block = block_at(reader, place + done - offset);

        if (!block) {
            memset(out, 0, len);
            return;
        }
        part = MIN(len - done, READER_BLOCK_BYTES - offset);
        memcpy((uint8_t *)out + done, block + offset, part);
    }
}

uint32_t reader_number(struct reader *reader, uint64_t place, size_t len)
{
    uint32_t number = 0;

    reader_read(reader, place, &number, MIN(len, sizeof(number)));
    return number;
}

void reader_string(struct reader *reader, uint64_t place, char *out, size_t size)
{
    size_t len = 0;

    while (len + 1 < size && (out[len] = (char)reader_number(reader, place + len, 1)))
        len++;
    out[len] = '\0';
}
