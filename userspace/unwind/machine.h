/* Code that is known by its bytes: machine_x86_64.c, machine_arm64.c. */
#pragma once

#include "unwind/canvas.h"

/* Gives rules to the stubs of linkers and C libraries, which no tracing could explain, and corrects
 * call frame information that is known to be false. */
void machine_synthesize_rules(const struct machine_code *region);
