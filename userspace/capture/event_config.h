#pragma once

#include <stdbool.h>
#include <stddef.h>

struct event_config {
    size_t count;
};
