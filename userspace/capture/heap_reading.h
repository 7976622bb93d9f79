/* What is held at one moment, added up by site. A site is the key of the samples that counted its
 * allocations. */
#pragma once

#include "abi/heap.h"
#include "base/u64_map.h"
#include "base/vec.h"

struct heap_holding {
    uint64_t site;
    uint64_t objects; /* in fixed point: see abi/heap.h */
    uint64_t bytes;
    uint64_t grown_bytes; /* that mremap has added since the last reading, and no sample counted */
    uint32_t pid;

    /* A filter has refused samples of the process, so a site that never came is no loss. */
    bool may_be_refused;

    char comm[COMM_BYTES];
};

/* A zeroed one is empty. */
struct heap_reading {
    /* Whoever asks may set this. A glance has every site that holds something, and takes nothing
     * away from the next reading. */
    bool is_glance;
    bool is_last; /* likewise: none follows, so nothing needs clearing away */

    VEC(struct heap_holding) holdings;
    struct u64_map by_site;    /* an index, plus one */
    uint64_t untracked_blocks; /* since the start; they may be held too */
    uint64_t untracked_bytes;
};

/* Adds the amounts to those of the site, whose first holding says which process it is in. */
void heap_reading_add(struct heap_reading *reading, const struct heap_holding *holding);
void heap_reading_free(struct heap_reading *reading);
