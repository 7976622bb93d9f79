/* How large a CPU's rings and a sample's stack copy are.
 *
 * Every sample takes its copy's full size in the ring, however short the stack. Without
 * CAP_IPC_LOCK all rings together must fit kernel.perf_event_mlock_kb for each CPU plus
 * RLIMIT_MEMLOCK, so a plan is made smaller until the kernel grants it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct ring_plan {
    uint32_t sample_ring_bytes;
    uint32_t sideband_bytes;
    uint32_t copy_bytes; /* 0 where stacks are not copied */
    uint32_t wake_bytes;
};

/* Each further `halvings` gives a plan of about half the memory. Returns false past the least. */
bool ring_plan_make(uint32_t frequency_hz, uint32_t cpus, bool copies_stacks, uint32_t halvings,
                    struct ring_plan *out);
