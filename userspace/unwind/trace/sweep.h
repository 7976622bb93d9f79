/* Finds the rules of code without call frame information by following its instructions. */
#pragma once

#include "base/u64_list.h"
#include "unwind/canvas.h"

/* Gives rules to those bytes without one whose instructions prove what the rule is. Functions are
 * known to begin at the addresses in `entries`, which may lie before the region. */
void sweep_gaps(const struct machine_code *region, const struct u64_list *entries);

#define SWEEP_CHECKED_MAX_BYTES 512

/* For a function whose call frame information gives all of it one rule: whether its code belies
 * that. Assembly often has the directives for a function's start and end, and none between. */
bool sweep_belies_rule(const struct machine_code *region, uint64_t start, uint64_t end,
                       const struct unwind_rule *rule);
