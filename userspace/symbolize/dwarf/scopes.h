/* Finds the function and the inlined calls around each address, in one walk of a unit. */
#pragma once

#include "symbolize/dwarf/lines.h"

struct scope_search {
    struct source_batch *batch;
    struct line_table *lines;
    struct span info;    /* the section that holds the root */
    uint64_t unit;       /* as in `struct source_place` */
    uint64_t split_base; /* of a split unit: the base address, which only its skeleton knows */
    bool lacked_entry;   /* result: a reference led nowhere */
    bool is_damaged;     /* result */
};

void scope_search_run(struct scope_search *search, Dwarf_Die *root);
