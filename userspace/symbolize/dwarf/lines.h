/* A unit's line program, run once for a batch.
 *
 * libdw would keep every row of every unit in memory, and it sorts the rows of discarded functions
 * in among those of the code that really lies at low addresses. */
#pragma once

#include "symbolize/dwarf/batch.h"
#include "symbolize/dwarf/image.h"

struct line_file {
    const char *name;
    uint64_t folder;
    const char *path; /* the batch's, once asked for */
};

struct line_files {
    struct line_file *items;
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

struct line_table {
    struct bytes contents;
    const char *build_folder;
    struct line_files folders;
    struct line_files files;
    struct cursor program;
    struct span operand_counts;
    uint8_t instruction_bytes;
    int8_t line_base;
    uint8_t line_range;
    uint8_t opcode_base;
};

#define AUTO_LINE_TABLE AUTO(line_table_free)

/* `table` starts zeroed, and is usable whatever the result. False where it is damaged. */
bool line_table_read(struct section_reader *section, const struct debug_image *image,
                     Dwarf_Die *unit, struct line_table *table);
void line_table_free(struct line_table *table);

/* A string of the batch's, or NULL. */
const char *line_table_path(struct line_table *table, uint64_t number, struct source_batch *batch);

/* Sets the position of the places whose unit is `unit`. */
void line_table_run(struct line_table *table, uint64_t unit, struct source_batch *batch);
