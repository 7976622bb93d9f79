/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What the probes of allocators and the collector share: the meaning of each breakpoint. */
#pragma once

#include "abi/types.h"

#define ALLOC_MAX_POINTS 4096
#define ALLOC_NO_REGISTER 0xff

/* The least recently seen thread gives way. The kernel sets 128 entries aside for each CPU. */
#define ALLOC_MAX_THREADS(cpus) (4096 + 256 * (cpus))

/* The length of UPROBE_PATH_START. */
#define ALLOC_PATH_START_BYTES 14

enum alloc_call {
    API_NONE,
    API_ALLOCATE,
    API_ALLOCATE_INTO, /* stores the block at `pointer`, and returns 0 */
    API_REALLOCATE,
    API_FREE,
    API_MAP,
    API_UNMAP,
    API_REMAP,
    API_JUMP_OUT, /* longjmp: the thread's call will not return */
    API_THROW,    /* likewise */
};

/* Where a call begins. It may be a few instructions into the function. */
struct alloc_entry {
    uint8_t call;
    uint8_t pointer; /* these three are DWARF register numbers, or ALLOC_NO_REGISTER */
    uint8_t size;
    uint8_t count; /* it multiplies the size */
    uint8_t skipped_bytes;
    uint8_t has_exits;
    uint16_t depth; /* how far the stack pointer is below its value at the function's start */
};

enum alloc_exit_kind {
    ALLOC_EXIT_NONE,
    ALLOC_EXIT_RETURN,
    ALLOC_EXIT_EARLY, /* a straight run of instructions, which may write memory, leads to the return
                       */
};

/* Where the result of a call is certain. */
struct alloc_exit {
    uint8_t kind;
    uint8_t result; /* a register, or ALLOC_NO_REGISTER in a function without a result */
    uint16_t depth;
    int32_t addend;
};

#define ALLOC_NO_CONDITION 0xff

struct alloc_point {
    struct alloc_entry entry;
    struct alloc_exit exits[2]; /* the second is for a conditional branch that is taken */
    uint8_t condition;          /* of that branch, for arch_condition_holds */
    uint8_t padding[7];
};
ASSERT_SIZE(struct alloc_point, 32);

struct alloc_point_key {
    uint64_t offset;
    char file[8]; /* our descriptor's number in decimal, padded with zeros */
};
ASSERT_SIZE(struct alloc_point_key, 16);

/* One for each CPU, alone in its cache line. */
struct alloc_counts {
    uint64_t hits; /* only an estimate */
    uint64_t unseen_returns;
    uint64_t padding[6];
};
ASSERT_SIZE(struct alloc_counts, 64);
