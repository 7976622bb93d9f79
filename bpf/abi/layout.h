/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What the kernel needs to walk a hot process by itself: where its files are, and their tables. */
#pragma once

#include "abi/stack_copy.h"
#include "abi/unwind_table.h"

/* 0 leaves the table walk out of the kernel. Userspace then finishes every stack. */
#ifndef KERNEL_UNWIND
#define KERNEL_UNWIND 1
#endif

#define LAYOUT_MAX_RANGES 128

/* A code position names a byte of a file: the file's id above these bits, its offset below. */
#define POSITION_OFFSET_BITS 34

/* In place of a bias, which is a multiple of the page size. */
enum {
    BIAS_JIT,    /* memory that the process has filled */
    BIAS_UNREAD, /* other code that has no table */
};

struct layout_range {
    uint64_t start;
    uint64_t end;
    uint64_t bias; /* added to an address, gives its code position */
};

struct process_layout {
    uint64_t image;
    uint64_t valid_ns; /* it shows every mapping that was made up to this time */

    /* Where `checks_unmaps` is set, the layout holds only until the process next unmaps memory. */
    uint64_t unmap_count;
    uint32_t checks_unmaps;

    uint32_t pid;
    struct stack_gap huge_frame; /* the inside of one, which copies of its stack can do without */
    struct layout_range ranges[LAYOUT_MAX_RANGES]; /* sorted; unused ones start at UINT64_MAX */
};
ASSERT_SIZE(struct process_layout, 48 + 24 * LAYOUT_MAX_RANGES);

#define ROWS_PER_CELL 4

/* The tables share one array of these. */
union table_cell {
    struct unwind_rule rule;
    struct unwind_row rows[ROWS_PER_CELL];
};
ASSERT_SIZE(union table_cell, 16);

/* Where a table is, by its code position >> CHUNK_SHIFT. Its rules come first, then its rows. */
struct table_place {
    uint64_t chunk; /* its key again: the map may reuse an entry while the sampler reads it */
    uint32_t first_cell;
    uint32_t rule_count;
    uint32_t row_count;
    uint32_t was_used; /* the sampler sets it, the collector clears it */
};
ASSERT_SIZE(struct table_place, 24);
