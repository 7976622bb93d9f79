/* Names the programs that map the heap sampler in vain, because they have a malloc of their own. */
#pragma once

#include "base/u64_map.h"
#include "capture/bpf/source.h"

/* A zeroed one is empty. */
struct preload_bypass {
    struct u64_map unchecked; /* by PID, the file offset of the first hook */
    VEC(char *) named;
};

void preload_bypass_add(struct preload_bypass *bypass, uint32_t pid, uint64_t first_hook);

/* Looks at as many of the processes as it can in a moment. Those that have ended cost little. */
void preload_bypass_check(struct preload_bypass *bypass, const struct source_setup *setup);

void preload_bypass_free(struct preload_bypass *bypass);
