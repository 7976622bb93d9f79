#pragma once

#include <stdbool.h>
#include <stddef.h>

struct off_cpu_config {
    bool is_on; /* also with `is_wall` */
    bool is_wall;
};
