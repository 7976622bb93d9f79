/* Loads the copy of the sampler that has a runtime's walker, on the sampler's own maps. */
#pragma once

#include "abi/runtime.h"
#include "capture/bpf/sampler.h"

struct walker_object {
    int processes_fd; /* of its map of struct runtime_process; the caller closes it */
    uint64_t map_bytes;
};

/* It only reads `sampler`, so another thread may run it. */
MUST_USE struct error *walker_object_load(const struct sampler *sampler, uint32_t runtime,
                                          struct walker_object *out);
