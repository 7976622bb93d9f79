/* Finds definitions in the loaded ELF modules. It stands in for dlsym, which allocates, changes
 * dlerror, and before glibc 2.34 lies in a library that the program may not have. */
#pragma once

#include <link.h>

#include "entries.h"

struct extent {
    word start;
    word end;
};

static inline bool extent_has(struct extent extent, word address)
{
    return address - extent.start < extent.end - extent.start;
}

struct relocations {
    const ElfW(Rela) * items;
    word bytes;
    word relative_count; /* so many come first, and name no symbol */
};

struct module {
    const char *path;
    struct extent extent;
    word base;
    const ElfW(Sym) * symbols;
    const char *names;
    const uint16_t *versions;
    const uint32_t *gnu_hash;
    const uint32_t *sysv_hash;
    struct relocations data_relocations, call_relocations;
    const ElfW(Phdr) * segments;
    word segment_count;
};

/* Visits them in the order of their loading, the program first, until `visit` returns true. */
void modules_visit(bool (*visit)(const struct module *module, void *context), void *context);

/* The code of a function that the module exports. It starts at 0 where there is none. */
struct extent module_find(const struct module *module, const char *name);

/* Its symbol, or NULL. */
const ElfW(Sym) * module_find_symbol(const struct module *module, const char *name);

bool module_symbol_is_named(const struct module *module, word index, const char *name);
bool module_is_executable(const struct module *module, word address);

/* One less than the size of a page. */
word page_mask(void);
