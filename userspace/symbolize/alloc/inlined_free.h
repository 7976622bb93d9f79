/* Tells whether jemalloc's free has been inlined into the program, as link-time optimization does.
 * No breakpoint sees such a free, so its block would look like a leak. Each copy ends in a call of
 * the slow path, which otherwise only the allocator's own frees call. */
#pragma once

#include "base/u64_list.h"
#include "elf/elf_file.h"

/* A zeroed one knows no symbol. */
struct free_symbols {
    struct u64_list slow_paths;
    VEC(GElf_Sym) frees; /* with their cold parts and clones */
};

void free_symbols_note(struct free_symbols *symbols, const GElf_Sym *symbol, const char *name);
void free_symbols_release(struct free_symbols *symbols);

bool free_is_inlined(const struct free_symbols *symbols, const struct elf_file *file);
