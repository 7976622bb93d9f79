/* Reads a function's bytecode, and tables of source positions. */
#pragma once

#include "runtime/v8/code.h"

/* Tables of source positions start before the first instruction. */
#define V8_ENTRY_OFFSET (-1)

/* Both ends count. */
struct v8_range {
    int32_t first;
    int32_t last;
};

/* The SourcePosition of the last entry at or before `offset`; or 0, also where the table does not
 * read as one for `size` bytes of code. */
uint64_t v8_find_position(const struct v8_heap *heap, uint64_t table, int64_t offset, int64_t size);

/* Where in its script a bytecode is, or V8_NO_POSITION. */
int32_t v8_bytecode_position(const struct v8_heap *heap, uint64_t bytecode, int64_t offset);

/* The part of the script that the bytecodes at `offsets` come from. It starts at V8_NO_POSITION
 * where that is not known. */
struct v8_range v8_bytecode_positions(const struct v8_heap *heap, uint64_t bytecode,
                                      struct v8_range offsets);

/* The size of the first bytecode in `bytes`, with its prefix; or 0. */
size_t v8_bytecode_size(const struct v8_facts *facts, struct span bytes);

/* Finds the innermost loop that holds `offsets`. It ends at its JumpLoop. */
bool v8_bytecode_loop(const struct v8_heap *heap, uint64_t bytecode, struct v8_range offsets,
                      struct v8_range *out);

/* Finds the loop whose JumpLoop has this position in the script. */
bool v8_bytecode_loop_at(const struct v8_heap *heap, uint64_t bytecode, int32_t position,
                         struct v8_range *out);
