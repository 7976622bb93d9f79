/* Checks the offsets that we hold against what a running CPython's own type objects say. */
#pragma once

#include "runtime/runtime.h"

/* The error names the first member or size that differs. The interpreter must have started, so that
 * its data has been relocated. */
MUST_USE struct error *python_check_types(const struct runtime_target *target);
