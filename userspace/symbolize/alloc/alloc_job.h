/* A worker's job: where to probe the allocators of one file.
 *
 * Reply: 32 bits of alloc_file_flags, and then a struct placed_point for each breakpoint. */
#pragma once

#include "abi/heap_probes.h"
#include "base/bytes.h"
#include "base/error.h"

enum alloc_file_flag {
    ALLOC_FILE_IS_GO = 1, /* it needs no malloc, so it is never marked as stripped or static */
    ALLOC_FILE_IS_STRIPPED = 2,
    ALLOC_FILE_IS_STATIC = 4, /* a program that needs no library */
    ALLOC_FILE_ALLOCATES = 8,
    ALLOC_FILE_THROWS = 16,       /* it has an operator new of its own */
    ALLOC_FILE_IS_FOREIGN = 32,   /* it is for another architecture, or for 32 bits */
    ALLOC_FILE_INLINES_FREE = 64, /* so its allocator gets no points */
};

struct placed_point {
    uint64_t offset; /* in the file */
    struct alloc_point point;
};

MUST_USE struct error *alloc_job(const int *fds, struct span input, struct bytes *reply);
