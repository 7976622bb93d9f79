/* Finds the symbols of a sorted batch of addresses in one pass over a file's tables, in memory
 * that grows with the batch and not with the file. */
#pragma once

#include "base/u64_list.h"
#include "elf/symbol_table.h"

struct symbol_match {
    uint64_t name_offset; /* in the file; 0 where no symbol covers the address */
    bool is_plt_stub;     /* the name is that of the stub's target */
    bool is_local;
    uint64_t unit_offset; /* of its source file's name, or 0: see elf/symbol_units.h */
};

/* Fills in one match for each of `addresses`, which are sorted ELF virtual addresses.
 * `function_starts` has for each the start of its function where that is known, and else 0. An
 * error means that a table is damaged: the matches then hold what the others gave. */
MUST_USE struct error *symbol_search(const struct elf_file *file, const struct u64_list *addresses,
                                     const uint64_t *function_starts, struct symbol_match *matches);

/* The name without a version suffix, or "". */
void symbol_match_name(const struct elf_file *file, struct symbol_match match,
                       char out[ELF_NAME_MAX_BYTES]);
