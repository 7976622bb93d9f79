/* Bytes in, rules out: turns the call frame information of a region into rules on its canvas. */
#pragma once

#include "unwind/canvas.h"
#include "unwind/cfi_search.h"

/* Earlier sections win, and synthesized rules fill what none covers. Where a section is damaged so
 * that FDEs may be missing, the rest becomes RULE_CORRUPT. */
void cfi_paint(const struct machine_code *region, const struct cfi_section *sections, size_t count);
