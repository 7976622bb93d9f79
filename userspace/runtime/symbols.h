/* Looks symbols up by name, for a runtime's `inspect`: in .dynsym, and in any .symtab. */
#pragma once

#include "elf/elf_file.h"

struct wanted_symbol {
    const char *name;
    bool is_found;
    uint64_t address; /* for a thread-local one, its offset in the file's block */
    uint64_t size;
};

void runtime_find_symbols(const struct elf_file *file, struct wanted_symbol *symbols, size_t count);

/* Calls `visit` for each defined symbol whose name starts with `prefix`, perhaps twice. */
void runtime_each_symbol(const struct elf_file *file, const char *prefix,
                         void (*visit)(void *context, const char *name, const GElf_Sym *symbol),
                         void *context);

/* The bytes that the file gives an address; zeros where that is in .bss. */
bool runtime_read_file(const struct elf_file *file, uint64_t address, void *out, size_t len);
