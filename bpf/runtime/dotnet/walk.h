/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Finds no frames: .NET's `inspect` refuses every build. */
#pragma once

#include "runtime/walker.h"

INLINE bool walker_begin(struct walk_home *home)
{
    return !home;
}

INLINE bool walker_next(struct walk_home *home)
{
    return !home;
}

INLINE uint32_t walker_step(struct walk_home *home, struct walk_state *state,
                            const struct unwind_rule *rule)
{
    (void)home, (void)state, (void)rule;
    return WALKER_STEP_NATIVE;
}
