/* Fits a process's mappings into the kernel's fixed-size layout. */
#pragma once

#include <stdbool.h>

#include "abi/layout.h"
#include "process/address_space.h"

/* Where not all fit, the most recently sampled ones go in. */
void layout_fill_ranges(struct process_layout *layout, const struct address_space *space);

/* Whether the layout would give wrong rules in a region that has just been mapped. */
bool layout_is_contradicted(const struct process_layout *layout, const struct code_region *region);
