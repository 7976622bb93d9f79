/* What an arm64 instruction does to the stack pointer, the frame pointer and the link register. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "abi/unwind_table.h"

#define INSTRUCTION_BYTES 4

#define ARM64_NOP 0xd503201f
#define ARM64_BTI_C 0xd503245f
#define ARM64_RET 0xd65f03c0
#define ARM64_SVC 0xd4000001
#define ARM64_MOV_X8(number) (0xd2800008 | (number) << 5)

enum flow {
    FLOW_ON,
    FLOW_CALL,
    FLOW_BRANCH, /* on, or by `distance` */
    FLOW_JUMP,
    FLOW_INDIRECT_JUMP,
    FLOW_RETURN,
    FLOW_TRAP,
    FLOW_UNKNOWN, /* it sets the stack pointer to what only a run could tell */
};

struct instruction {
    enum flow flow;
    int32_t distance;
    int32_t sp_change;
    uint32_t written; /* a bit for each of x0 to x30 that it may change */

    /* Whole registers that it loads or stores, from the earlier stack pointer + `slot` upwards. */
    int moved_count;
    uint32_t moved[2];
    int32_t slot;
    bool is_load;
};

struct instruction instruction_decode(uint32_t word);

/* Where a frame holds its caller's registers, below the CFA; 0 for one that is still in place. */
struct frame_shape {
    int32_t depth_bytes;
    int32_t fp_below;
    int32_t link_below;
};

struct unwind_rule frame_shape_rule(struct frame_shape shape);
