/* Names a Ruby frame as backtraces do from 3.4 on: "Shelf#order", "block in Shelf.open". */
#pragma once

#include "runtime/ruby/objects.h"

/* `*function` becomes the address of the C function behind a C method, and otherwise 0. */
bool ruby_name_frame(const struct ruby_objects *objects, struct target_memory *memory,
                     const struct runtime_frame *frame, struct runtime_line *out,
                     uint64_t *function);

/* For an iseq of a file: whether it has a label and a path, and encloses itself. */
bool ruby_is_top_iseq(const struct ruby_objects *objects, struct target_memory *memory,
                      uint64_t iseq);
