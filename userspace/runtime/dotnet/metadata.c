#include "runtime/dotnet/metadata.h"

#define ROOT_SIGNATURE 0x424a5342 /* "BSJB" */
#define ROOT_VERSION_LENGTH 12
#define MAX_STREAMS 8
#define MAX_ROWS (1 << 24)
#define MAX_COLUMNS 9
#define BLOB_MAX_BYTES (256 * KIB)

#define TABLES_HEAP_SIZES 6
#define TABLES_PRESENT 8
#define TABLES_ROW_COUNTS 24
#define HAS_EXTRA_WORD 0x40 /* among the heaps' sizes */

/* A column is a number of a fixed width, an index into a heap, or an index into one of a set of
 * tables, with a tag of some bits that says which. */
#define FIXED(bytes) ((uint64_t)(bytes) << 60)
#define HEAP(wide_flag) (FIXED(1) | (wide_flag))
#define ROW(table) (UINT64_C(1) << (table))
#define CODED(tag_bits, tables) ((uint64_t)(tag_bits) << 56 | (tables))

#define U16 FIXED(2)
#define U32 FIXED(4)
#define STRING HEAP(1)
#define GUID HEAP(2)
#define BLOB HEAP(4)
#define TYPE CODED(2, ROW(0x02) | ROW(0x01) | ROW(0x1b))
#define METHOD CODED(1, ROW(0x06) | ROW(0x0a))
#define IMPLEMENTATION CODED(2, ROW(0x26) | ROW(0x23) | ROW(0x27))
#define HAS_ATTRIBUTE                                                                              \
    CODED(5, ROW(0x00) | ROW(0x01) | ROW(0x02) | ROW(0x04) | ROW(0x06) | ROW(0x08) | ROW(0x09) |   \
                 ROW(0x0a) | ROW(0x0e) | ROW(0x11) | ROW(0x14) | ROW(0x17) | ROW(0x1a) |           \
                 ROW(0x1b) | ROW(0x20) | ROW(0x23) | ROW(0x26) | ROW(0x27) | ROW(0x28) |           \
                 ROW(0x2a) | ROW(0x2b) | ROW(0x2c))

/* Tables follow each other with no list of their sizes, so this has those that are not read too. */
static const uint64_t schema[TABLE_COUNT][MAX_COLUMNS] = {
    [0x00] = {U16, STRING, GUID, GUID, GUID},
    [TABLE_TYPE_REF] = {CODED(2, ROW(0x00) | ROW(0x1a) | ROW(0x23) | ROW(0x01)), STRING, STRING},
    [TABLE_TYPE_DEF] = {U32, STRING, STRING, TYPE, ROW(0x04), ROW(0x06)},
    [0x03] = {ROW(0x04)},
    [0x04] = {U16, STRING, BLOB},
    [TABLE_METHOD_POINTER] = {ROW(0x06)},
    [TABLE_METHOD_DEF] = {U32, U16, U16, STRING, BLOB, ROW(0x08)},
    [0x07] = {ROW(0x08)},
    [0x08] = {U16, U16, STRING},
    [0x09] = {ROW(0x02), TYPE},
    [0x0a] = {CODED(3, ROW(0x02) | ROW(0x01) | ROW(0x1a) | ROW(0x06) | ROW(0x1b)), STRING, BLOB},
    [0x0b] = {U16, CODED(2, ROW(0x04) | ROW(0x08) | ROW(0x17)), BLOB},
    [0x0c] = {HAS_ATTRIBUTE, CODED(3, ROW(0x06) | ROW(0x0a)), BLOB},
    [0x0d] = {CODED(1, ROW(0x04) | ROW(0x08)), BLOB},
    [0x0e] = {U16, CODED(2, ROW(0x02) | ROW(0x06) | ROW(0x20)), BLOB},
    [0x0f] = {U16, U32, ROW(0x02)},
    [0x10] = {U32, ROW(0x04)},
    [0x11] = {BLOB},
    [0x12] = {ROW(0x02), ROW(0x14)},
    [0x13] = {ROW(0x14)},
    [0x14] = {U16, STRING, TYPE},
    [0x15] = {ROW(0x02), ROW(0x17)},
    [0x16] = {ROW(0x17)},
    [0x17] = {U16, STRING, BLOB},
    [0x18] = {U16, ROW(0x06), CODED(1, ROW(0x14) | ROW(0x17))},
    [0x19] = {ROW(0x02), METHOD, METHOD},
    [0x1a] = {STRING},
    [TABLE_TYPE_SPEC] = {BLOB},
    [0x1c] = {U16, CODED(1, ROW(0x04) | ROW(0x06)), STRING, ROW(0x1a)},
    [0x1d] = {U32, ROW(0x04)},
    [0x1e] = {U32, U32},
    [0x1f] = {U32},
    [0x20] = {U32, U16, U16, U16, U16, U32, BLOB, STRING, STRING},
    [0x21] = {U32},
    [0x22] = {U32, U32, U32},
    [0x23] = {U16, U16, U16, U16, U32, BLOB, STRING, STRING, BLOB},
    [0x24] = {U32, ROW(0x23)},
    [0x25] = {U32, U32, U32, ROW(0x23)},
    [0x26] = {U32, STRING, BLOB},
    [0x27] = {U32, U32, STRING, STRING, IMPLEMENTATION},
    [0x28] = {U32, U32, STRING, IMPLEMENTATION},
    [TABLE_NESTED_CLASS] = {ROW(0x02), ROW(0x02)},
    [TABLE_GENERIC_PARAM] = {U16, U16, CODED(1, ROW(0x02) | ROW(0x06)), STRING},
    [0x2b] = {METHOD, BLOB},
    [0x2c] = {ROW(0x2a), TYPE},
    [TABLE_DOCUMENT] = {BLOB, GUID, BLOB, GUID},
    [TABLE_METHOD_DEBUG] = {ROW(TABLE_DOCUMENT), BLOB},
};

static uint32_t column_bytes(const struct metadata *metadata, uint64_t column)
{
    uint32_t fixed = (uint32_t)(column >> 60);

    if (!column || fixed > 1)
        return fixed;
    if (fixed)
        return metadata->wide_heaps & column ? 4 : 2;
    for (uint64_t tables = column % ROW(TABLE_COUNT); tables; tables &= tables - 1) {
        if (metadata->tables[__builtin_ctzll(tables)].rows >> (16 - (column >> 56)))
            return 4;
    }
    return 2;
}

static uint32_t column_offset(const struct metadata *metadata, size_t table, size_t column)
{
    uint32_t offset = 0;

    for (size_t i = 0; i < column; i++)
        offset += column_bytes(metadata, schema[table][i]);
    return offset;
}

static bool open_tables(struct reader *reader, struct metadata_stream stream, struct metadata *out)
{
    uint64_t place = stream.start + TABLES_ROW_COUNTS;
    uint64_t present;

    out->wide_heaps = (uint8_t)reader_number(reader, stream.start + TABLES_HEAP_SIZES, 1);
    reader_read(reader, stream.start + TABLES_PRESENT, &present, sizeof(present));
    for (; present; present &= present - 1, place += sizeof(uint32_t)) {
        int table = __builtin_ctzll(present);
        uint32_t rows = reader_number(reader, place, sizeof(rows));

        if (table >= TABLE_COUNT)
            continue;
        if (rows >= MAX_ROWS || !schema[table][0])
            return false;
        out->tables[table].rows = rows;
    }
    if (out->wide_heaps & HAS_EXTRA_WORD)
        place += sizeof(uint32_t);
    for (size_t table = 0; table < TABLE_COUNT; table++) {
        out->tables[table].start = place;
        out->tables[table].row_bytes = column_offset(out, table, MAX_COLUMNS);
        place += (uint64_t)out->tables[table].rows * out->tables[table].row_bytes;
    }
    /* With pointers, a type's methods are not a run of rows. No compiler of today writes them. */
    return place - stream.start <= stream.bytes && !out->tables[TABLE_METHOD_POINTER].rows;
}

bool metadata_open(struct reader *reader, uint64_t root, struct metadata *out)
{
    uint64_t place = root + ROOT_VERSION_LENGTH;
    struct metadata_stream tables = {0};

    *out = (struct metadata){0};
    if (reader_number(reader, root, 4) != ROOT_SIGNATURE)
        return false;
    place += 4 + (uint64_t)reader_number(reader, place, 4);

    uint32_t stream_count = reader_number(reader, place + 2, 2);

    place += 4;
    for (uint32_t i = 0; i < stream_count && i < MAX_STREAMS; i++) {
        struct metadata_stream stream = {root + reader_number(reader, place, 4),
                                         reader_number(reader, place + 4, 4)};
        char name[32];

        reader_string(reader, place + 8, name, sizeof(name));
        place += 8 + (strlen(name) / 4 + 1) * 4;
        if (!strcmp(name, "#~") || !strcmp(name, "#-"))
            tables = stream;
        else if (!strcmp(name, "#Strings"))
            out->strings = stream;
        else if (!strcmp(name, "#Blob"))
            out->blobs = stream;
        else if (!strcmp(name, "#Pdb"))
            out->pdb = stream;
    }
    return tables.bytes && open_tables(reader, tables, out) && !reader->failed;
}

uint32_t metadata_cell(struct metadata_view view, enum metadata_table table, uint32_t row,
                       size_t column)
{
    const struct metadata *metadata = view.metadata;
    uint64_t place =
        metadata->tables[table].start + (uint64_t)(row - 1) * metadata->tables[table].row_bytes;

    view.reader->failed |= row - 1 >= metadata->tables[table].rows;
    return reader_number(view.reader, place + column_offset(metadata, table, column),
                         column_bytes(metadata, schema[table][column]));
}

uint32_t metadata_find(struct metadata_view view, enum metadata_table table, size_t column,
                       uint32_t value)
{
    uint32_t rows = view.metadata->tables[table].rows;
    uint32_t low = 1;

    for (uint32_t high = rows + 1; low < high;) {
        uint32_t middle = low + (high - low) / 2;

        if (metadata_cell(view, table, middle, column) < value)
            low = middle + 1;
        else
            high = middle;
    }
    return low <= rows && metadata_cell(view, table, low, column) == value ? low : 0;
}

void metadata_string(struct metadata_view view, uint32_t index, char *out, size_t size)
{
    view.reader->failed |= index >= view.metadata->strings.bytes;
    reader_string(view.reader, view.metadata->strings.start + index, out, size);
}

struct cursor metadata_blob(struct metadata_view view, uint32_t index, struct bytes *out)
{
    struct metadata_stream heap = view.metadata->blobs;
    uint8_t start[4] = {(uint8_t)reader_number(view.reader, heap.start + index, 1)};
    struct cursor header = cursor_over((struct span){start, sizeof(start)});

    if (start[0] & 0x80)
        reader_read(view.reader, heap.start + index, start, sizeof(start));

    size_t len = blob_unsigned(&header);
    uint64_t offset = (uint64_t)index + header.position;

    out->len = 0;
    view.reader->failed |= header.failed || len > BLOB_MAX_BYTES || offset + len > heap.bytes;
    if (view.reader->failed)
        return (struct cursor){.failed = true};
    VEC_RESERVE(out, len);
    reader_read(view.reader, heap.start + offset, out->items, len);
    out->len = len;
    return cursor_over(bytes_span(out));
}

/* The first bits say whether it has 1, 2 or 4 bytes, the highest first. */
static uint32_t read_compressed(struct cursor *cursor, unsigned *bits)
{
    uint32_t value = cursor_u8(cursor);
    unsigned more = value < 0x80 ? 0 : value < 0xc0 ? 1 : 3;

    if (value >= 0xe0)
        cursor_fail(cursor);
    *bits = more == 3 ? 29 : 7 * (more + 1);
    while (more--)
        value = value << 8 | cursor_u8(cursor);
    return value & ((1U << *bits) - 1);
}

uint32_t blob_unsigned(struct cursor *cursor)
{
    unsigned bits;

    return read_compressed(cursor, &bits);
}

/* Its bits are rotated, so that the sign is the lowest. */
int32_t blob_signed(struct cursor *cursor)
{
    unsigned bits;
    uint32_t value = read_compressed(cursor, &bits);

    return (int32_t)(value >> 1) - (int32_t)((value & 1) << (bits - 1));
}
