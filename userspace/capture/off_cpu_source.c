#include "capture/source.h"

static bool is_wanted(const struct capture_config *config)
{
    return config->off_cpu.is_on;
}

const struct source_ops off_cpu_source = {.is_wanted = is_wanted};
