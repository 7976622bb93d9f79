/* Applies a script's source map, or an assembly's PDB, to one function of a frame. */
#pragma once

#include "runtime/name_cache.h"
#include "symbolize/source_map/table.h"

/* Fills in the function, the file and both lines. Returns false where the map does not cover the
 * function. */
bool original_line(const struct source_table *table, bool is_assembly,
                   const struct frame_line *line, struct runtime_line *out);
