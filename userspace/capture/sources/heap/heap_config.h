/* Which allocations to sample. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define HEAP_DEFAULT_RATE (512 * 1024)
#define HEAP_MAX_BLOCKS (64 * 1024 * 1024)

struct heap_config {
    bool is_on;
    bool is_beside_cpu; /* the clock is sampled too */

    /* An agent's: it probes no allocator, and loads nothing until a process has our sampler. */
    bool is_continuous;

    uint64_t rate;       /* the mean distance between sampled bytes; 0 for the default */
    uint64_t max_blocks; /* in the table of live blocks; 0 to choose by the rate */

    /* The copy of our sampler that the command preloads; or NULL. */
    char *preloaded_path;

    /* The command's first word, or NULL. An allocator that is linked into it is probed. */
    const char *probed_program;
};

static inline uint64_t heap_config_rate(const struct heap_config *config)
{
    return config->rate ?: HEAP_DEFAULT_RATE;
}
