/* Where an instruction of Maglev's code comes from. V8 12.9 and 13.6 have no table of its
 * positions.
 *
 * Each exit to the deoptimizer has a position among the code's relocations, and a bytecode to go on
 * from. Calls lead to their exits through the table of safepoints, and checks jump to theirs. */
#pragma once

#include "runtime/v8/bytecode.h"

/* A call or a check. A call's exit is at its own bytecode. A check's may be at an earlier one of
 * the same loop, since checks share an exit's bytecode up to the next side effect or join. */
struct v8_landmark {
    uint64_t position; /* a SourcePosition; 0 where there is no landmark */
    int32_t bytecode_offset;
    bool is_call;
};

struct v8_neighbours {
    struct v8_landmark before;
    struct v8_landmark after;
    struct v8_landmark next; /* the first from `after` on that is a call, or has another bytecode */
    bool is_exact;           /* the instruction is a call, and all three are its own */
};

struct v8_neighbours v8_exits_around(const struct v8_heap *heap, const struct v8_code *code);

/* In any version: the offset of the bytecode that makes the call at this address, or -1. */
int32_t v8_exits_call(const struct v8_heap *heap, const struct v8_code *code);

/* The part of the script that the instruction comes from, if all that lies between its neighbours
 * belongs to `bytecode`. It starts at V8_NO_POSITION where that is not known. */
struct v8_range v8_exits_positions(const struct v8_heap *heap, uint64_t bytecode,
                                   const struct v8_neighbours *places);
