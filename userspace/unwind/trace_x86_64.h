/* Finds the rules of x86-64 code without call frame information by following its instructions. */
#pragma once

#include "unwind/canvas.h"

/* The rule of code that has saved nothing, with this much stack below its return address. */
struct unwind_rule trace_bare_rule(int32_t depth_bytes);

/* Gives rules to those bytes without one whose instructions prove what the rule is. */
void trace_gaps(const struct machine_code *region);
