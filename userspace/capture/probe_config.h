#pragma once

#include <stdbool.h>
#include <stddef.h>

struct probe_config {
    const char *text; /* FILE:SYMBOL, or NULL */
};
