/* What a profile needs of a source map or a PDB, in one block: the worker makes it, and the loop
 * looks positions up in it. It is a header, the rows, the renamings, the methods and the texts. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"

#define SOURCE_TABLE_MAX_BYTES (8 * MIB)
#define SOURCE_NO_FILE UINT32_MAX

struct source_table_header {
    uint32_t row_count;
    uint32_t renaming_count;
    uint32_t method_count;
};

/* It holds up to the next row's position. */
struct source_row {
    uint32_t position;
    uint32_t file; /* an offset in the texts, or SOURCE_NO_FILE */
    uint32_t line; /* from 1 */
};

/* Of the function whose parameters start at `first`, at `last` or between them. */
struct source_renaming {
    uint32_t first;
    uint32_t last;
    uint32_t generated; /* these two are offsets in the texts */
    uint32_t original;
};

/* In a PDB's table each method has its own run of rows, whose positions are offsets in its IL. */
struct source_method {
    uint32_t number;
    uint32_t first_row;
    uint32_t file; /* its first, and its lowest line there */
    uint32_t line;
};

struct source_table {
    struct source_table_header counts;
    const struct source_row *rows;
    const struct source_renaming *renamings;
    const struct source_method *methods;
    const char *texts;
    size_t text_bytes;
};

/* `block` is untrusted, aligned as by malloc, and borrowed. */
bool source_table_open(struct span block, struct source_table *out);

/* The original file of the code at `position`, or NULL. */
const char *source_table_place(const struct source_table *table, uint32_t position, uint32_t *line);

/* Whether all from `first` to `last` comes from one line of one file. */
bool source_table_is_one_line(const struct source_table *table, uint32_t first, uint32_t last);

/* The original name of the function that starts at `position` and is called `generated`; or NULL.
 */
const char *source_table_name(const struct source_table *table, uint32_t position,
                              struct span generated);

/* Returns a method's file, or NULL, and sets its first line. `rows` becomes a table of that method
 * alone. */
const char *source_table_method(const struct source_table *table, uint32_t number, uint32_t *line,
                                struct source_table *rows);
