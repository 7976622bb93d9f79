/* The versions of an ELF file's dynamic symbols, as in memcpy@GLIBC_2.2.5. */
#pragma once

#include "elf/elf_file.h"

struct symbol_versions {
    struct elf_range indexes; /* one for each dynamic symbol */
    struct elf_range strings;
    VEC(uint32_t) names; /* in `strings`, by index */
};

/* `out` starts zeroed, and stays so for a file without versions or section headers. */
void symbol_versions_read(const struct elf_file *file, struct symbol_versions *out);
void symbol_versions_free(struct symbol_versions *versions);

/* Gives "" for none. Returns whether it is an old version, which new programs do not link to. */
bool symbol_versions_get(const struct elf_file *file, const struct symbol_versions *versions,
                         uint64_t symbol, char out[ELF_NAME_MAX_BYTES]);
