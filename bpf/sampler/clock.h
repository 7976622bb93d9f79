/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* A sample on each tick of a CPU's clock. */
#pragma once

#include "sampler/off_cpu_spans.h"

SEC("perf_event")
int on_sample(const struct arch_registers *interrupted)
{
    struct take take;

    if (!identify_task())
        return 0;
    divert(interrupted, &event_walkers, SOURCE_CLOCK);
    if (sample_begin(&take, SOURCE_CLOCK, settings.clock_period_ns, 0)) {
        if (off_cpu_settings.is_wall)
            weigh_tick(&take);
        take_stacks_at(&take, interrupted);
        sample_finish(&take);
    }
    return 0; /* perf writes no sample of its own */
}
