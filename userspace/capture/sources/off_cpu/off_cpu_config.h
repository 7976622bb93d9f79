/* Time off the CPU, alone or beside time on it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct off_cpu_config {
    bool is_on; /* also with `is_wall` or `is_sampled` */
    bool is_wall;
    bool is_sampled;      /* only some waits get a stack, and stand for the others */
    bool is_beside_cpu;   /* with `is_sampled`: the clock's ticks are a second stream */
    uint64_t min_wait_ns; /* shorter waits are left out; in wall time, only their stacks are */
};
