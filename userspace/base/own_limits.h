/* The limits of the calling process, and the memory that counts against them. */
#pragma once

#include <sys/resource.h>

#include "base/error.h"

/* In bytes; 0 where /proc does not say. */
struct own_memory {
    rlim_t address_space;
    rlim_t data;
};

struct own_memory own_memory_read(void);

/* As far as we are allowed to. Where that is not enough, the call that needs more says so. */
void own_limit_raise(int resource, rlim_t wanted);

/* For good. A limit that is lower already stays. */
MUST_USE struct error *own_limit_lower(int resource, rlim_t value);

/* In a tight cgroup, the kernel should end this process rather than the collector. */
void own_memory_yield(void);

/* For a fork, which keeps the BPF maps that its parent has mapped: it could steer the sampler
 * through them, and read other processes' stacks as they arrive. */
MUST_USE struct error *own_memory_unshare(void);
