/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Leaves the sample of a process with a language runtime to the program that has its walker. */
#pragma once

#include "sampler/runtime.h"

/* The kernel wants one array for each type of program. */
#define WALKER_PROGRAMS(name)                                                                      \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_PROG_ARRAY);                                                     \
        __uint(max_entries, WALKER_SLOT(SOURCE_COUNT, 0));                                         \
        __type(key, uint32_t);                                                                     \
        __type(value, uint32_t);                                                                   \
    } name SEC(".maps")

WALKER_PROGRAMS(event_walkers);
WALKER_PROGRAMS(raw_hit_walkers);
WALKER_PROGRAMS(hit_walkers);
WALKER_PROGRAMS(probe_walkers);

volatile struct runtime_hints runtime_hints = {};

/* The bit of the next runtime that the process may have, or 0. */
INLINE uint32_t next_runtime_of(uint32_t pid)
{
    uint32_t runtimes = runtime_hints.by_pid[pid % RUNTIME_HINT_SLOTS] & settings.other_walkers;

    return !runtimes || runtime_find(pid) ? 0 : runtimes & -runtimes;
}

__attribute__((noinline)) int next_runtime(void)
{
    return (int)next_runtime_of(task_tid(READ(current_task(), group_leader)));
}

INLINE bool may_divert(void)
{
    return settings.other_walkers && runtime_hints.process_count;
}

INLINE void divert_to(const void *context, void *programs, uint32_t source, uint32_t bit)
{
    if (bit)
        bpf_tail_call((void *)context, programs, WALKER_SLOT(source, bit));
}

/* It may not return, so it comes before a program claims anything. */
INLINE void divert(const void *context, void *programs, uint32_t source)
{
    if (may_divert())
        divert_to(context, programs, source, (uint32_t)next_runtime());
}
