/* Loads the copy of the sampler that has a runtime's walker, on the sampler's own maps. */
#pragma once

#include "abi/runtime.h"
#include "capture/bpf/sampler.h"

/* What all walkers share: their working memory, and their processes. The first to load makes it. */
enum walker_map {
    WALKER_MAP_PROCESSES, /* of struct runtime_process */
    WALKER_MAP_DRAFTS,
    WALKER_MAP_SEEN_FRAMES,
    WALKER_MAP_COUNT
};

struct walker_maps {
    bool exist;
    int fds[WALKER_MAP_COUNT];
    uint64_t bytes; /* with the maps that each walker has for itself */
};

/* It only reads `sampler`, so another thread may run it. */
MUST_USE struct error *walker_object_load(const struct sampler *sampler, uint32_t runtime,
                                          struct walker_maps *maps);

void walker_maps_close(struct walker_maps *maps);
