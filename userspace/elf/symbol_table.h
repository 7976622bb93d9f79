/* Finds an ELF file's symbol tables, and decodes their entries. */
#pragma once

#include "elf/elf_file.h"

struct symbol_table {
    struct elf_range symbols; /* empty where the file has no such table */
    struct elf_range strings;
};

/* An empty table where `section` is not a symbol table. */
struct symbol_table symbol_table_in_section(const struct elf_file *file, size_t section);

/* .symtab */
struct symbol_table symbol_table_full(const struct elf_file *file);

/* .dynsym, through PT_DYNAMIC where no section header leads to it. */
struct symbol_table symbol_table_dynamic(const struct elf_file *file);

size_t symbol_table_entry_bytes(const struct elf_file *file);
GElf_Sym symbol_table_decode(const struct elf_file *file, struct cursor entry);

/* The string at `st_name`, without a version such as @@GLIBC_2.2.5. */
void symbol_table_name(const struct elf_file *file, const struct symbol_table *table,
                       uint32_t st_name, char out[ELF_NAME_MAX_BYTES]);

/* Orders two names of one address: negative where `a` is the one that people know. `a_binding` and
 * `b_binding` are STB_ values. */
int symbol_alias_compare(const char *a, unsigned a_binding, const char *b, unsigned b_binding);
