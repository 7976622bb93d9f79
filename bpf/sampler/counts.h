/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The count map: a small open-addressed table for each CPU, in two generations.
 *
 * Only its own CPU writes a table, so counting takes no lock and no atomic operation, and the
 * collector drains a generation through shared memory without a system call. */
#pragma once

#include "abi/sample.h"
#include "sampler/state.h"

#define COUNTS_MAX_PROBES 8

SHARED_ARRAY(counts, struct sample);
SHARED_ARRAY(counters, struct sampler_counters);

/* The slot that holds `key`, or a free one, or NULL. `index` gets its place in the map. */
INLINE struct sample *counts_find(uint32_t cpu, uint32_t phase, uint64_t key, uint32_t *index)
{
    uint32_t table = (cpu * 2 + PHASE_GENERATION(phase)) * settings.slots_per_cpu;

#pragma clang loop unroll(disable)
    for (uint32_t probe = 0; probe < COUNTS_MAX_PROBES; probe++) {
        *index = table + (((uint32_t)key + probe) & (settings.slots_per_cpu - 1));

        struct sample *slot = array_at(&counts, *index);

        if (!slot || slot->key == key || !slot->key)
            return slot;
    }
    return 0;
}
