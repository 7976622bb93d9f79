/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Where every thread of one process has a thread-local variable. */
#pragma once

#include "abi/types.h"

/* A variable lies at a fixed distance from the thread pointer, or else in a block that the thread's
 * vector of blocks (its DTV) points to. */
struct thread_local
{
    int64_t offset;     /* from the thread pointer, or from the start of the block */
    int32_t dtv_offset; /* from the thread pointer to the vector's address */
    uint32_t dtv_entry; /* the offset of the block's entry in the vector; 0 for a fixed distance */
};
ASSERT_SIZE(struct thread_local, 16);
