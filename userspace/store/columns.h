/* What the encoder and the decoder of an interval agree on. See docs/store.md. */
#pragma once

#include "base/memory.h"

#define INTERVAL_MAX_BYTES (64 * MIB) /* unpacked */
#define INTERVAL_MAX_FRAMES 4096
#define INTERVAL_MAX_SAMPLE_TYPES 256
#define TABLE_MAX_BASE (1U << 18) /* entries that a table may have before an interval */

/* The first TABLE_COUNT columns hold the new entries of the tables that a segment shares. */
enum column {
    TABLE_STRINGS,
    TABLE_FUNCTIONS,
    TABLE_MAPPINGS,
    TABLE_EXTENTS,
    TABLE_LOCATIONS,
    TABLE_CALLERS,
    TABLE_LABELS,
    TABLE_COUNT,
    COLUMN_HEADER = TABLE_COUNT,
    COLUMN_CALLER_PARENTS,
    COLUMN_OFFSETS,
    COLUMN_SAMPLE_LABELS,
    COLUMN_SAMPLE_CALLERS,
    COLUMN_SAMPLE_LEAVES,
    COLUMN_SAMPLE_VALUES,
    COLUMN_COUNT,
};

enum extent_flag {
    EXTENT_HAS_FUNCTIONS = 1,
    EXTENT_HAS_FILENAMES = 2,
    EXTENT_HAS_LINE_NUMBERS = 4,
    EXTENT_HAS_INLINE_FRAMES = 8,
};
