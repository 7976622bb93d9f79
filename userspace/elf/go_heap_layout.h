/* Finds where a Go program keeps its heap profile.
 *
 * A stripped file has no symbols for variables, but its function table names the functions that
 * use them. Each variable is the only one that two such functions have in common. */
#pragma once

#include "abi/go_heap.h"
#include "elf/go_records.h"

#define GO_DEFAULT_HEAP_RATE (512 * KIB)

struct go_heap_layout {
    struct go_place place; /* by the file's addresses */
    uint64_t code_shift;   /* the address of a byte of Go code, less its offset in the file */
    uint64_t is_unused;    /* no code can read the profile, so the linker turns sampling off */
};

MUST_USE struct error *go_heap_layout_find(struct go_table *table, struct go_heap_layout *out);
