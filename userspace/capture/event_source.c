#include "capture/source.h"

static bool is_wanted(const struct capture_config *config)
{
    return config->event.count;
}

const struct source_ops event_source = {.is_wanted = is_wanted};
