/* Finds the compilation units that hold a batch's addresses, and loads no others. */
#pragma once

#include "symbolize/dwarf/batch.h"
#include "symbolize/dwarf/image.h"

struct unit_index {
    struct u64_list listed; /* the sorted offsets of the units in .debug_aranges */
    struct u64_list wanted; /* those of them that hold an address */
    bool is_complete;       /* they hold every address */
};

#define AUTO_UNIT_INDEX AUTO(unit_index_free)

/* Sets the unit of each address that .debug_aranges knows. clang writes no such section. */
void unit_index_read(const struct elf_file *file, struct source_batch *batch,
                     struct unit_index *index);
void unit_index_free(struct unit_index *index);

/* Whether the unit at `offset` may hold an address: it is wanted, or not listed at all. */
bool unit_index_needs(const struct unit_index *index, uint64_t offset);

/* Puts into `image` just the needed units of a compressed .debug_info, at their own offsets, with
 * one empty unit for each gap. Returns false, and does nothing, for any other .debug_info. */
bool unit_index_inflate(const struct unit_index *index, const struct elf_file *file,
                        struct debug_image *image);
