/* Reads the clock of a perf event that has chosen none. That is the scheduler's, which no system
 * call gives, and which drifts from the others by seconds a week. */
#pragma once

#include <stdint.h>

/* Where perf events are refused, it gives the later of the two clocks that run most like it. */
uint64_t perf_clock_now_ns(void);
