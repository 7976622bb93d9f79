/* Reads the records of the Go runtime's function table, the "pclntab", through a cache of pages.
 *
 * A function has several tables of values by address: its frame's size, its file, its line, and its
 * innermost inlined call. Bytes that the file lacks read as zero, which ends every list. */
#pragma once

#include "elf/go_module.h"

#define GO_FUNCTION_MAX_BYTES (16 * MIB)
#define GO_PAGE_BYTES 4096
#define GO_PAGE_SLOTS 61

enum go_function_flag {
    GO_TOP_FRAME = 1, /* the runtime's own tracebacks end here */
    GO_WRITES_SP = 2, /* in a way that its table of frame sizes does not follow */
    GO_ASSEMBLY = 4,
    GO_UNKNOWN_FRAME = 8, /* not the runtime's: its flags or its frame sizes failed a check */
};

struct go_function {
    uint64_t start;
    uint64_t end; /* the next one's start */
    uint32_t name;
    uint32_t unit;
    uint32_t start_line; /* 0 before Go 1.20 */
    uint32_t flags;
    uint32_t frame_sizes; /* this and the next three are tables of values, or 0 */
    uint32_t files;
    uint32_t lines;
    uint32_t inline_indexes;
    uint32_t inline_tree; /* an offset from the table's `function_data_address` */
    bool has_inline_tree;
    bool fills_record; /* its lists end where the next function's record begins */
};

struct go_inlined_call {
    uint32_t name;
    uint32_t start_line;
    uint64_t call_site; /* an address that has the caller's file, line and inlined call */
};

/* A place in a table of values: `value` holds from `start` to `end`. */
struct go_values {
    uint64_t start;
    uint64_t end;
    int32_t value;
    uint64_t next_address;
    uint64_t limit;
};

/* The parts of a table whose layout can fail a check by itself. They then read as absent. */
enum go_part {
    GO_FRAME_SIZES = 1,
    GO_FLAGS = 2,
    GO_LINES = 4, /* with files and start lines */
    GO_INLINED_CALLS = 8,
};

struct go_table {
    const struct elf_file *file;
    struct go_module module;
    uint64_t function_data_address; /* the symbol go:func.* */
    uint32_t lost_parts;
    uint64_t page_numbers[GO_PAGE_SLOTS]; /* plus one */
    uint8_t pages[GO_PAGE_SLOTS][GO_PAGE_BYTES];
};

/* The index of the last function that starts at or before `address`, or else 0. */
uint32_t go_table_search(struct go_table *table, uint64_t address);

/* False past the last function, and for a damaged one. */
bool go_table_function(struct go_table *table, uint32_t index, struct go_function *out);

bool go_table_inlined_call(struct go_table *table, const struct go_function *function,
                           uint32_t index, struct go_inlined_call *out);

/* Quicker than reading the function and its name. */
bool go_table_is_named(struct go_table *table, uint32_t index, const char *name);

/* Whether the function begins in a file of assembly. */
bool go_table_is_assembly_source(struct go_table *table, const struct go_function *function);

/* Both give "" for an entry that is not there, and cut one that is too long. */
void go_table_name(struct go_table *table, uint32_t name, char out[ELF_NAME_MAX_BYTES]);
void go_table_filename(struct go_table *table, const struct go_function *function, int32_t file,
                       char out[ELF_NAME_MAX_BYTES]);

/* Any loaded bytes of the file, such as code. */
void go_table_read(struct go_table *table, uint64_t address, void *out, size_t len);

/* The place before the first value. */
struct go_values go_values_begin(const struct go_table *table, const struct go_function *function,
                                 uint32_t values);
bool go_values_next(struct go_table *table, struct go_values *values);

/* -1 where there is none. */
int32_t go_value_at(struct go_table *table, const struct go_function *function, uint32_t values,
                    uint64_t address);
