/* The name and first line of a function, which DWARF spreads over a chain of entries. */
#pragma once

#include <elfutils/libdw.h>

#include "base/u64_map.h"
#include "symbolize/dwarf/batch.h"

/* Serves one unit. Set the first member. */
struct function_namer {
    bool has_namespaces;
    struct u64_map children; /* an entry's address -> a list of its children's */
};

void function_namer_free(struct function_namer *namer);

/* Sets the name and the first line in `scope`. Returns false where the chain leads to an entry that
 * is not there. */
bool function_describe(struct function_namer *namer, Dwarf_Die *die, struct source_batch *batch,
                       struct source_scope *scope);

/* An attribute of `die` itself, or 0. */
uint64_t die_number(Dwarf_Die *die, unsigned name);

/* `reference` may be NULL. */
bool die_follow(Dwarf_Attribute *reference, Dwarf_Die *out);
