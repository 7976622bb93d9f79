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

/* Finds the entry of PT_DYNAMIC with that tag, after `skipped` others that have it. */
bool elf_dynamic_entry(const struct elf_file *file, uint64_t wanted_tag, size_t skipped,
                       uint64_t *value);

/* The first one's value, or 0; and the bytes from that address to the end of its segment. */
uint64_t elf_dynamic_value(const struct elf_file *file, uint64_t tag);
struct elf_range elf_dynamic_range(const struct elf_file *file, uint64_t tag);

size_t symbol_table_entry_bytes(const struct elf_file *file);
GElf_Sym symbol_table_decode(const struct elf_file *file, struct cursor entry);

/* The string at `st_name`, without a version such as @@GLIBC_2.2.5. */
void symbol_table_name(const struct elf_file *file, const struct symbol_table *table,
                       uint32_t st_name, char out[ELF_NAME_MAX_BYTES]);

/* Orders two names of one address: negative where `a` is the one that people know. `a_binding` and
 * `b_binding` are STB_ values. */
int symbol_alias_compare(const char *a, unsigned a_binding, const char *b, unsigned b_binding);
