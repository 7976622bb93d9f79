#include "store/record.h"

#include <string.h>
#include <zlib.h>

#include "base/cursor.h"

#define MAGIC "cbps"
#define MAGIC_BYTES 4

/* Unmasked, the XOR of an odd number of headers would itself pass for a header. */
#define PARITY_MASK 0xff

/* A run of the file: one good record, or what lies between two. */
struct piece {
    size_t offset;
    size_t len;
    unsigned version; /* 0 where it is damaged */
    struct record record;
};

static uint32_t checksum(const uint8_t *data, size_t len)
{
    return (uint32_t)crc32_z(0, data, len);
}

static void put_little_endian(struct bytes *out, uint64_t value, size_t width)
{
    for (size_t i = 0; i < width; i++)
        VEC_PUSH(out, (uint8_t)(value >> (8 * i)));
}

void record_append(struct bytes *out, const struct record *record)
{
    size_t start = out->len;

    VEC_APPEND(out, MAGIC, MAGIC_BYTES);
    put_little_endian(out, STORE_FORMAT_VERSION, 2);
    put_little_endian(out, record->kind, 2);
    put_little_endian(out, record->payload.len, 4);
    put_little_endian(out, record->group_offset, 4);
    put_little_endian(out, (uint64_t)record->time_ns, 8);
    put_little_endian(out, (uint64_t)record->duration_ns, 8);
    put_little_endian(out, checksum(record->payload.data, record->payload.len), 4);
    put_little_endian(out, checksum(out->items + start, out->len - start), 4);
    VEC_APPEND(out, record->payload.data, record->payload.len);
}

void record_add_to_parity(struct bytes *parity, struct span record)
{
    while (parity->len < record.len)
        VEC_PUSH(parity, PARITY_MASK);
    for (size_t i = 0; i < record.len; i++)
        parity->items[i] ^= record.data[i];
}

/* What starts at `offset`. Where the header is damaged, that runs to the next magic number. */
static struct piece read_piece(struct span file, size_t offset)
{
    if (!file.data || file.len - offset < RECORD_HEADER_BYTES)
        return (struct piece){.offset = offset, .len = file.len - offset};

    const uint8_t *start = file.data + offset;
    struct cursor cursor = cursor_over((struct span){start, file.len - offset});
    struct piece piece = {.offset = offset};

    cursor_seek(&cursor, MAGIC_BYTES);

    unsigned version = cursor_u16(&cursor);

    piece.record.kind = cursor_u16(&cursor);

    uint32_t payload_len = cursor_u32(&cursor);

    piece.record.group_offset = cursor_u32(&cursor);
    piece.record.time_ns = (int64_t)cursor_u64(&cursor);
    piece.record.duration_ns = (int64_t)cursor_u64(&cursor);

    uint32_t payload_sum = cursor_u32(&cursor);
    uint32_t header_sum = cursor_u32(&cursor);

    if (header_sum != checksum(start, RECORD_HEADER_BYTES - sizeof(header_sum))) {
        const uint8_t *next = memmem(start + 1, cursor.len - 1, MAGIC, MAGIC_BYTES);

        piece.len = next ? (size_t)(next - start) : cursor.len;
        return piece;
    }
    piece.record.payload = cursor_span(&cursor, payload_len);
    piece.len = cursor.position;
    if (!cursor.failed && payload_sum == checksum(piece.record.payload.data, payload_len))
        piece.version = version;
    return piece;
}

/* Rebuilds the damaged piece of the group that `pieces[last]` ends, if it has just one. */
static bool repair_group(struct bytes *file, struct piece *pieces, size_t last)
{
    const struct record *parity = &pieces[last].record;
    struct piece *damaged = NULL;
    size_t first = last;

    for (; first && pieces[first - 1].offset >= parity->group_offset; first--) {
        struct piece *piece = &pieces[first - 1];

        if (piece->version ? piece->record.kind == RECORD_PARITY : damaged != NULL)
            return false;
        if (!piece->version)
            damaged = piece;
    }
    if (!damaged || damaged->len > parity->payload.len)
        return false;

    AUTO_BYTES struct bytes rebuilt = {0};

    record_add_to_parity(&rebuilt, parity->payload);
    for (const struct piece *piece = &pieces[first]; piece < &pieces[last]; piece++) {
        if (piece != damaged)
            record_add_to_parity(&rebuilt, (struct span){file->items + piece->offset, piece->len});
    }

    struct piece trial = read_piece(bytes_span(&rebuilt), 0);

    if (!trial.version || trial.len != damaged->len)
        return false;
    memcpy(file->items + damaged->offset, rebuilt.items, trial.len);
    *damaged = read_piece(bytes_span(file), damaged->offset);
    return true;
}

void record_scan(struct bytes *file, struct record_scan *out)
{
    AUTO_VEC VEC(struct piece) pieces = {0};

    for (size_t offset = 0; offset < file->len;) {
        struct piece piece = read_piece(bytes_span(file), offset);

        offset += piece.len;
        if (!piece.version && pieces.len && !pieces.items[pieces.len - 1].version)
            pieces.items[pieces.len - 1].len += piece.len;
        else
            VEC_PUSH(&pieces, piece);
        if (piece.version == STORE_FORMAT_VERSION && piece.record.kind == RECORD_PARITY)
            out->repaired += repair_group(file, pieces.items, pieces.len - 1);
    }
    VEC_FOR_EACH(piece, &pieces) {
        if (piece->version > STORE_FORMAT_VERSION)
            out->newer_version = piece->version;
        else if (piece->version && piece->record.kind == RECORD_INTERVAL)
            VEC_PUSH(&out->intervals, piece->record);
        else if (!piece->version && piece->offset + piece->len == file->len)
            out->tail_bytes = piece->len;
        else if (!piece->version)
            out->damaged_bytes += piece->len;
    }
}
