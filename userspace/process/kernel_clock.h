/* The kernel's monotonic clock, which stamps samples and events. A time namespace sets ours apart
 * from it: `offset_ns` is the kernel's less ours. */
#pragma once

#include "base/clock.h"

static inline uint64_t kernel_clock_from_ours(int64_t offset_ns, uint64_t time_ns)
{
    return time_ns + (uint64_t)offset_ns;
}

static inline uint64_t kernel_clock_to_ours(int64_t offset_ns, uint64_t time_ns)
{
    return time_ns - (uint64_t)offset_ns;
}

static inline uint64_t kernel_clock_now_ns(int64_t offset_ns)
{
    return kernel_clock_from_ours(offset_ns, clock_ns(CLOCK_MONOTONIC));
}
