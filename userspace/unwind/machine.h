/* What building a table has to know of the instruction set: machine_x86_64.c, machine_arm64.c. */
#pragma once

#include "unwind/canvas.h"

/* For a function whose call frame information gives all of it one rule: where its code first belies
 * that, or `to`. Assembly often has the directives for a function's start and end, and none for
 * what it does to the stack pointer. */
size_t machine_rule_holds_until(const struct machine_code *region, size_t from, size_t to,
                                const struct unwind_rule *rule);

/* Gives rules to those bytes without one whose instructions prove what the rule is. */
void machine_synthesize_rules(const struct machine_code *region);
