/* A method's debug information is a byte of flags, the parts that those announce, the sizes of two
 * more parts, and then those. The first is the bounds: where the code of each statement starts. */
#include "runtime/dotnet/il_offset.h"

#include "runtime/dotnet/reader.h"

#define HAS_PATCHPOINTS 1
#define HAS_INLINE_TREE 2
#define PATCHPOINTS_LOCAL_COUNT 8
#define PATCHPOINTS_HEADER_BYTES 32

/* From this version, patchpoints have one more pointer before their count. */
#define FIRST_MAJOR_WITH_ENTRY 10

#define BOUNDS_MAX_BYTES (64 * KIB)
#define IL_OFFSET_BIAS 3 /* the numbers below stand for an epilogue, a prologue and no IL */
#define FIRST_PACKED_MAJOR 10
#define PACKED_SOURCE_BITS 2

struct bit_stream {
    struct reader *reader;
    uint64_t start;
    uint64_t position; /* in bits */
    uint64_t end;
};

/* Up to 32, the lowest first. */
static uint32_t read_bits(struct bit_stream *stream, uint32_t count)
{
    uint64_t shift = stream->position % 8;
    uint64_t bytes = 0;

    stream->reader->failed |= stream->position + count > stream->end;
    reader_read(stream->reader, stream->start + stream->position / 8, &bytes,
                (shift + count + 7) / 8);
    stream->position += count;
    return (uint32_t)(bytes >> shift & ((UINT64_C(1) << count) - 1));
}

/* Three bits to a nibble, the highest first. The fourth says that more follow. */
static uint32_t read_number(struct bit_stream *stream)
{
    uint32_t number = 0;
    uint32_t nibble;

    do {
        nibble = read_bits(stream, 4);
        number = number << 3 | (nibble & 7);
    } while (nibble & 8);
    return number;
}

static void skip_to_byte(struct bit_stream *stream)
{
    stream->position = (stream->position + 7) / 8 * 8;
}

static struct bit_stream open_bounds(struct reader *reader, uint32_t major, uint64_t place)
{
    uint32_t flags = reader_number(reader, place++, 1);

    if (flags & HAS_PATCHPOINTS) {
        place += major >= FIRST_MAJOR_WITH_ENTRY ? sizeof(uint64_t) : 0;
        place += PATCHPOINTS_HEADER_BYTES +
                 sizeof(uint32_t) * reader_number(reader, place + PATCHPOINTS_LOCAL_COUNT, 4);
    }
    if (flags & HAS_INLINE_TREE)
        place += sizeof(uint32_t) + reader_number(reader, place, 4);

    struct bit_stream stream = {reader, place, .end = 128};
    uint64_t bytes = read_number(&stream);

    /* A size of all ones stands for IL that a profiler has rewritten. */
    reader->failed |= flags > (HAS_PATCHPOINTS | HAS_INLINE_TREE) || bytes > BOUNDS_MAX_BYTES;
    read_number(&stream);
    skip_to_byte(&stream);
    stream.end = stream.position + bytes * 8;
    return stream;
}

uint32_t dotnet_il_offset(struct target_memory *memory, uint32_t major, uint64_t debug_info,
                          uint64_t native_offset)
{
    struct reader reader;

    if (!debug_info)
        return IL_OFFSET_UNKNOWN;
    reader_open_memory(&reader, memory);

    struct bit_stream stream = open_bounds(&reader, major, debug_info);
    bool is_packed = major >= FIRST_PACKED_MAJOR;
    uint32_t count = read_number(&stream);
    uint32_t step_bits = is_packed ? read_number(&stream) % 32 + 1 : 0;
    uint32_t offset_bits = is_packed ? read_number(&stream) % 32 + 1 : 0;
    uint64_t start = 0;
    uint32_t found = 0;

    if (is_packed)
        skip_to_byte(&stream);
    for (; count && !reader.failed; count--) {
        uint32_t offset;

        if (is_packed) {
            read_bits(&stream, PACKED_SOURCE_BITS);
            start += read_bits(&stream, step_bits);
            offset = read_bits(&stream, offset_bits);
        } else {
            start += read_number(&stream);
            offset = read_number(&stream);
            read_number(&stream);
        }
        if (start <= native_offset)
            found = offset;
    }
    /* A stream that is read rightly ends with its last entry. */
    skip_to_byte(&stream);
    if (reader.failed || stream.position != stream.end || found < IL_OFFSET_BIAS)
        return IL_OFFSET_UNKNOWN;
    return found - IL_OFFSET_BIAS;
}
