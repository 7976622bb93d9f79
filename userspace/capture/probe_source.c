#include "capture/source.h"

static bool is_wanted(const struct capture_config *config)
{
    return config->probe.text;
}

const struct source_ops probe_source = {.is_wanted = is_wanted};
