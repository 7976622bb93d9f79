/* What the agent and its child processes cost. A figure that cannot be read is 0. */
#pragma once

#include <stdint.h>

struct footprint {
    uint64_t own_cpu_ns;
    uint64_t workers_cpu_ns; /* also of those that have ended */
    uint64_t own_resident_bytes;
    uint64_t workers_resident_bytes;
};

struct footprint footprint_read(void);
