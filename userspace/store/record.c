#include "store/record.h"

#include <string.h>
#include <zlib.h>

#include "base/cursor.h"

#define MAGIC "cbps"
#define MAGIC_BYTES 4

/* Unmasked, the XOR of an odd number of headers would itself pass for a header. */
#define PARITY_MASK 0xff

/* A run of the file: one good record, or what lies between two. */
struct extent {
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
static struct extent read_extent(struct span file, size_t offset)
{
    if (!file.data || file.len - offset < RECORD_HEADER_BYTES)
        return (struct extent){.offset = offset, .len = file.len - offset};

    const uint8_t *start = file.data + offset;
    struct cursor cursor = cursor_over((struct span){start, file.len - offset});
    struct extent extent = {.offset = offset};

    cursor_seek(&cursor, MAGIC_BYTES);

    unsigned version = cursor_u16(&cursor);

    extent.record.kind = cursor_u16(&cursor);

    uint32_t payload_len = cursor_u32(&cursor);

    extent.record.group_offset = cursor_u32(&cursor);
    extent.record.time_ns = (int64_t)cursor_u64(&cursor);
    extent.record.duration_ns = (int64_t)cursor_u64(&cursor);

    uint32_t payload_sum = cursor_u32(&cursor);
    uint32_t header_sum = cursor_u32(&cursor);

    if (header_sum != checksum(start, RECORD_HEADER_BYTES - sizeof(header_sum))) {
        const uint8_t *next = memmem(start + 1, cursor.len - 1, MAGIC, MAGIC_BYTES);

        extent.len = next ? (size_t)(next - start) : cursor.len;
        return extent;
    }
    extent.record.payload = cursor_span(&cursor, payload_len);
    extent.len = cursor.position;
    if (!cursor.failed && payload_sum == checksum(extent.record.payload.data, payload_len))
        extent.version = version;
    return extent;
}

/* Rebuilds the damaged extent of the group that `extents[last]` ends, if it has just one. */
static bool repair_group(struct bytes *file, struct extent *extents, size_t last)
{
    const struct record *parity = &extents[last].record;
    struct extent *damaged = NULL;
    size_t first = last;

    for (; first && extents[first - 1].offset >= parity->group_offset; first--) {
        struct extent *extent = &extents[first - 1];

        if (extent->version ? extent->record.kind == RECORD_PARITY : damaged != NULL)
            return false;
        if (!extent->version)
            damaged = extent;
    }
    if (!damaged || damaged->len > parity->payload.len)
        return false;

    AUTO_BYTES struct bytes rebuilt = {0};

    record_add_to_parity(&rebuilt, parity->payload);
    for (const struct extent *extent = &extents[first]; extent < &extents[last]; extent++) {
        if (extent != damaged)
            record_add_to_parity(&rebuilt,
                                 (struct span){file->items + extent->offset, extent->len});
    }

    struct extent trial = read_extent(bytes_span(&rebuilt), 0);

    if (!trial.version || trial.len != damaged->len)
        return false;
    memcpy(file->items + damaged->offset, rebuilt.items, trial.len);
    *damaged = read_extent(bytes_span(file), damaged->offset);
    return true;
}

void record_scan(struct bytes *file, struct record_scan *out)
{
    AUTO_VEC VEC(struct extent) extents = {0};

    for (size_t offset = 0; offset < file->len;) {
        struct extent extent = read_extent(bytes_span(file), offset);

        offset += extent.len;
        if (!extent.version && extents.len && !extents.items[extents.len - 1].version)
            extents.items[extents.len - 1].len += extent.len;
        else
            VEC_PUSH(&extents, extent);
        if (extent.version == STORE_FORMAT_VERSION && extent.record.kind == RECORD_PARITY)
            out->repaired += repair_group(file, extents.items, extents.len - 1);
    }
    VEC_FOR_EACH(extent, &extents) {
        if (extent->version > STORE_FORMAT_VERSION)
            out->newer_version = extent->version;
        else if (extent->version && extent->record.kind == RECORD_INTERVAL)
            VEC_PUSH(&out->intervals, extent->record);
        else if (!extent->version && extent->offset + extent->len == file->len)
            out->tail_bytes = extent->len;
        else if (!extent->version)
            out->damaged_bytes += extent->len;
    }
}
