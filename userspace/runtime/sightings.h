/* Tells from a process's native stacks which of the runtimes that it maps is running. Its files and
 * its memory do not: nginx starts an interpreter for a module that no request uses. */
#pragma once

#include "runtime/inspector.h"

#define SIGHTINGS_MAX 8

/* Where a stack was in code that may be a runtime's. A zeroed one is empty. */
struct sightings {
    uint64_t time_ns;
    uint64_t addresses[SIGHTINGS_MAX]; /* one for each run of frames in a file, innermost first */
    size_t count;
    bool ends_in_jit_code;
};

struct sighted_stack {
    uint64_t time_ns;
    uint64_t leaf;
    const uint64_t *callers;
    size_t caller_count;
};

/* Replaces them by those of this stack. */
void sightings_take(struct sightings *sightings, const struct inspector *inspector,
                    const struct address_space *space, const struct sighted_stack *stack);

/* Has their files inspected, also the libraries that a search spares. */
void sightings_inspect(const struct sightings *sightings, struct inspector *inspector,
                       const struct address_space *space);

/* The innermost runtime that they show, by the files that have been inspected so far. */
struct runtime_match sightings_match(const struct sightings *sightings,
                                     const struct inspector *inspector,
                                     const struct address_space *space);
