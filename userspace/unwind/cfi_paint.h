/* Puts the rules of call frame information on a canvas. */
#pragma once

#include "unwind/canvas.h"
#include "unwind/cfi_search.h"

/* Adds to `entries` the starts of the functions whose code belies their FDEs, and leaves those
 * without rules. Returns as cfi_search does. */
bool cfi_paint(const struct machine_code *region, const struct cfi_section *section,
               struct u64_list *entries);
