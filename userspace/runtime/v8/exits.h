/* Source positions in Maglev's code in V8 12.9 and 13.6, which has no table of them.
 *
 * Each exit to the deoptimizer has a position among the code's relocations. Calls lead to their
 * exits through the table of safepoints, and checks jump to theirs, so those places are known. */
#pragma once

#include "runtime/v8/code.h"

/* The SourcePositions of the known places on both sides, or 0. */
struct v8_neighbours {
    uint64_t before;
    uint64_t after;
    bool is_exact; /* it is such a place, and both are its own */
};

struct v8_neighbours v8_exits_around(const struct v8_heap *heap, const struct v8_code *code);
