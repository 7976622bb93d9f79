/* The tables and heaps of an assembly's metadata (ECMA-335, II.22 and II.24), or of a portable PDB,
 * which has the same form. Rows count from 1, and columns from 0.
 *
 * An index outside its table or heap fails the reader. */
#pragma once

#include "runtime/dotnet/reader.h"

enum metadata_table {
    TABLE_TYPE_REF = 0x01,
    TABLE_TYPE_DEF = 0x02,
    TABLE_METHOD_POINTER = 0x05,
    TABLE_METHOD_DEF = 0x06,
    TABLE_TYPE_SPEC = 0x1b,
    TABLE_NESTED_CLASS = 0x29,
    TABLE_GENERIC_PARAM = 0x2a,
    TABLE_DOCUMENT = 0x30,
    TABLE_METHOD_DEBUG = 0x31,
    TABLE_COUNT,
};

struct metadata_stream {
    uint64_t start;
    uint32_t bytes;
};

/* Where things are. It holds none of them. */
struct metadata {
    struct metadata_stream strings;
    struct metadata_stream blobs;
    struct metadata_stream pdb;
    uint8_t wide_heaps;
    struct {
        uint64_t start;
        uint32_t rows;
        uint32_t row_bytes;
    } tables[TABLE_COUNT];
};

struct metadata_view {
    const struct metadata *metadata;
    struct reader *reader;
};

bool metadata_open(struct reader *reader, uint64_t root, struct metadata *out);

uint32_t metadata_cell(struct metadata_view view, enum metadata_table table, uint32_t row,
                       size_t column);

/* In a table that is sorted by a column, the first row that has `value` there; or 0. */
uint32_t metadata_find(struct metadata_view view, enum metadata_table table, size_t column,
                       uint32_t value);

void metadata_string(struct metadata_view view, uint32_t index, char *out, size_t size);

/* Replaces what `out` holds, and gives a cursor over that. */
struct cursor metadata_blob(struct metadata_view view, uint32_t index, struct bytes *out);

/* The compressed integers of blobs. */
uint32_t blob_unsigned(struct cursor *cursor);
int32_t blob_signed(struct cursor *cursor);
