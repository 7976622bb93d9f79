/* What building a table has to know of the instruction set: machine_x86_64.c, machine_arm64.c. */
#pragma once

struct machine_code;

/* Gives rules to those bytes without one whose instructions prove what the rule is. */
void machine_synthesize_rules(const struct machine_code *region);
