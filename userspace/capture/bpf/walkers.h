/* The runtimes' walkers, and the processes that they sample.
 *
 * Loading one takes as long as the ring buffer needs to fill with stack copies, so while sampling
 * is on a thread does it. That thread touches nothing of the loop's. */
#pragma once

#include "abi/runtime.h"
#include "capture/bpf/sampler.h"

struct event_base;
struct walkers;

/* The pointers must outlive the walkers. */
struct walkers_config {
    struct event_base *loop;
    const struct sampler *sampler;
    const struct notice_sink *notices;
    void (*on_added)(void *context); /* the kernel has begun to walk one or more processes */
    void *context;
};

struct walkers *walkers_new(const struct walkers_config *config);
void walkers_free(struct walkers *walkers);

/* A walker that the kernel has refused is not tried again. */
void walkers_load(struct walkers *walkers, uint32_t runtime, bool may_block);

/* Loads each walker for this twin of the sampler too. The twin must outlive the walkers. */
void walkers_add_twin(struct walkers *walkers, const struct sampler *twin, bool may_block);

/* The process waits for its walker, which must have been asked for. */
MUST_USE struct error *walkers_add(struct walkers *walkers, const struct runtime_process *process);
void walkers_remove(struct walkers *walkers, uint32_t pid);

uint64_t walkers_map_bytes(const struct walkers *walkers);
