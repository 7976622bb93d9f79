/* How the table of live blocks has fared. */
#pragma once

#include <stdint.h>

struct heap_stats {
    /* Sampled blocks and mappings that found a table full, since the start. They count as
     * allocated, and never as in use. */
    uint64_t untracked_blocks;
    uint64_t untracked_bytes;

    uint64_t live_blocks; /* of running processes, when the table was last read */
    uint64_t max_blocks;  /* 0 while there is no table */
};
