/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* A sample on each tick of a CPU's clock. */
#pragma once

#include "sampler/off_cpu_spans.h"

/* The draft has the PID, which in a nested namespace would cost a read. */
INLINE void divert_tick(const void *context)
{
    const struct draft *draft = may_divert() ? array_at(&drafts, 0) : 0;

    if (draft)
        divert_to(context, &event_walkers, SOURCE_CLOCK, next_runtime_of(draft->spill.sample.pid));
}

SEC("perf_event")
int on_sample(const struct arch_registers *interrupted)
{
    struct take take;

#ifndef WALKER_HEADER /* a walker's program finds the draft as the sampler's has left it */
    if (!identify_task())
        return 0;
#endif
    divert_tick(interrupted);
    if (sample_begin(&take, SOURCE_CLOCK, settings.clock_period_ns, 0)) {
        if (off_cpu_settings.is_wall)
            weigh_tick(&take);
        take_stacks_at(&take, interrupted, false);
        sample_finish(&take);
    }
    return 0; /* perf writes no sample of its own */
}
