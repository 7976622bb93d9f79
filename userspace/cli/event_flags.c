#include "cli/source_flags.h"

const struct source_flags event_flags = {0};
