/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* A uprobe's program stays on its CPU, but can be preempted there by another run of itself. So each
 * run claims the CPU's working memory and count table, and one that finds them taken goes aside. */
#pragma once

#include "abi/probe.h"
#include "sampler/state.h"

SHARED_ARRAY(probe_gates, struct probe_gate);

/* Returns what to give to gate_leave. It has GATE_CLAIM if the run got the working memory. */
INLINE uint64_t gate_enter(volatile struct probe_gate *gate)
{
    uint64_t run = 1ULL << GATE_SIDE_SHIFT(gate->side);

    /* Linux 5.10's atomic add returns nothing. Two runs may both give way, but never both go on. */
    __sync_fetch_and_add(&gate->runs, run + GATE_CLAIM);
    if (LIKELY((gate->runs & GATE_FIELD_MASK) == GATE_CLAIM))
        return run + GATE_CLAIM;
    __sync_fetch_and_add(&gate->runs, -GATE_CLAIM);
    return run;
}

INLINE void gate_leave(volatile struct probe_gate *gate, uint64_t run)
{
    __sync_fetch_and_add(&gate->runs, -run);
}
