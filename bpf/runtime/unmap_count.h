/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* For a walker whose runtime does not count how often it has replaced its compiled code. */
#pragma once

#include "runtime/walker.h"

/* At the time of the sample. It differs between two uses of one address for different mappings. */
INLINE uint64_t walker_unmap_count(struct walk_home *home);
