#include "cli/source_flags.h"

const struct source_flags probe_flags = {0};
