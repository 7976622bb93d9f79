/* The copies of the sampler that have a runtime's walker, and the processes that they sample. */
#pragma once

#include "abi/runtime.h"
#include "base/u64_map.h"
#include "capture/sampler.h"

struct walker {
    bool is_loaded;
    int processes_fd;
    char *refusal; /* why it could not be loaded, or NULL */
};

/* A zeroed one has none. */
struct walkers {
    struct walker by_runtime[RUNTIME_COUNT];
    struct u64_map by_pid; /* of struct walker, borrowed */
    uint64_t map_bytes;
};

MUST_USE struct error *walkers_add(struct walkers *walkers, const struct sampler *sampler,
                                   const struct runtime_process *process);
void walkers_remove(struct walkers *walkers, const struct sampler *sampler, uint32_t pid);
void walkers_close(struct walkers *walkers);
