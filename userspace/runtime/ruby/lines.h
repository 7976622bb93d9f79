/* The source lines of an iseq's instructions. */
#pragma once

#include "runtime/memory.h"

/* The line of the word at `index` in the code, or 0. `table` is the address of the body's
 * `insns_info`, and `index` is within the code. */
uint32_t ruby_line_at(struct target_memory *memory, uint64_t table, uint64_t index);
