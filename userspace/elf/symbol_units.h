/* Tells static functions of one name apart without debug information. In a symbol table, the local
 * symbols of each compilation unit follow a symbol that names its source file. */
#pragma once

#include "elf/symbol_search.h"

/* Sets the `unit_offset` of each match that is a local function with a namesake in another unit.
 * `matches` are those of `addresses`. It reads the table and its names once, if any match is local.
 */
void symbol_units_find(const struct elf_file *file, const struct u64_list *addresses,
                       struct symbol_match *matches);
