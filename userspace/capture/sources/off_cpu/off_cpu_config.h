/* Time off the CPU, alone or beside time on it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct off_cpu_config {
    bool is_on; /* also with `is_wall` */
    bool is_wall;
    uint64_t min_wait_ns; /* shorter waits are left out; in wall time, only their stacks are */
};
