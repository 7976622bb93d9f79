#include "cli/source_flags.h"

const struct source_flags off_cpu_flags = {0};
