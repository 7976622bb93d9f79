/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* A sample on every so many of an event.
 *
 * Linux 5.10 cannot tell a program which event ran it, so each event has programs of its own. */
#pragma once

#include "abi/events.h"
#include "sampler/take.h"

/* The odds of a draw change when its samples are this many intervals ahead or behind. */
#define DRAW_SLACK 16
#define DRAW_MAX_ODDS_LOG2 24

/* A raw tracepoint's stack begins in our own two functions, and the kernel's that runs them. */
#define RAW_TRACEPOINT_OWN_FRAMES (3 + ARCH_HELPER_FRAMES)

/* Fixed before loading. With neither a period nor an interval, each run of a program is a sample.
 */
const volatile uint64_t event_periods[MAX_SAMPLED_EVENTS] = {};
const volatile uint64_t event_intervals_ns[MAX_SAMPLED_EVENTS] = {};
const volatile uint32_t event_skipped_pids[MAX_SAMPLED_EVENTS] = {};

/* For a clock, the mean period: it has several timers, whose own periods vary. Otherwise 0. */
const volatile uint64_t event_tick_weights_ns[MAX_SAMPLED_EVENTS] = {};

SHARED_ARRAY(event_cpus, struct event_cpu);

/* The start of the kernel's struct bpf_perf_event_data. */
struct overflow {
    struct arch_registers interrupted;
    uint64_t period;
};

/* The kernel's own way to a frequency sets each period from the last one. For events that come in
 * bursts, that gives a burst's weight to whatever follows it. Here each run has known odds, and a
 * sample weighs their inverse, so the expected weight of every stack is its true count. */
INLINE uint64_t draw(struct event_state *state, uint64_t interval_ns)
{
    uint64_t now_ns = bpf_ktime_get_ns();
    uint64_t slack_ns = DRAW_SLACK * interval_ns;

    if (state->paid_ns + slack_ns < now_ns) {
        uint64_t halvings = (now_ns - state->paid_ns) / slack_ns;

        state->odds_log2 = halvings < state->odds_log2 ? state->odds_log2 - halvings : 0;
        state->paid_ns = now_ns;
    }

    uint64_t odds = 1ULL << state->odds_log2;

    if (bpf_get_prandom_u32() & (odds - 1))
        return 0;
    state->paid_ns += interval_ns;
    if (state->paid_ns > now_ns + slack_ns && state->odds_log2 < DRAW_MAX_ODDS_LOG2) {
        state->odds_log2++;
        state->paid_ns = now_ns;
    }
    return odds;
}

INLINE bool is_own_doing(uint64_t index, uint32_t pid)
{
    return pid && pid == event_skipped_pids[index];
}

/* Returns how many runs this one stands for, or 0 where it is no sample. */
__attribute__((noinline)) uint64_t event_choose(uint64_t index)
{
    struct event_cpu *cpu = array_at(&event_cpus, bpf_get_smp_processor_id());
    struct draft *draft = array_at(&drafts, 0);

    OPAQUE(index);
    if (!cpu || !draft || index >= MAX_SAMPLED_EVENTS || !identify_task() ||
        is_own_doing(index, draft->spill.sample.pid))
        return 0;

    struct event_state *state = &cpu->events[index];

    if (event_intervals_ns[index])
        return draw(state, event_intervals_ns[index]);
    if (++state->passed_over < event_periods[index])
        return 0;
    state->passed_over = 0;
    return event_periods[index] ?: 1;
}

/* It may not touch the working memory, so of the filters it heeds only those on numbers. */
__attribute__((noinline)) int event_count_nested(uint64_t index, uint64_t weight)
{
    struct event_cpu *cpu = array_at(&event_cpus, bpf_get_smp_processor_id());
    struct task_struct *task = current_task();
    uint32_t pid = task_tid(READ(task, group_leader));

    OPAQUE(index);
    if (!cpu || index >= MAX_SAMPLED_EVENTS || !pid || is_own_doing(index, pid))
        return 0;
    if ((settings.filter_pids || settings.filter_tids) && !bitmap_has(&target_pids, pid) &&
        !bitmap_has(&target_tids, task_tid(task)))
        return 0;
    __sync_fetch_and_add(&cpu->events[index].nested_weight, weight);
    __sync_fetch_and_add(&cpu->events[index].nested_count, 1);
    return 0;
}

/* An interrupt, or a tracepoint in a helper, can start one program inside another. Only the first
 * gets the CPU's working memory: the others get NULL. */
INLINE struct event_cpu *event_enter(uint32_t index, uint64_t weight)
{
    struct event_cpu *cpu = array_at(&event_cpus, bpf_get_smp_processor_id());

    if (!cpu || !cpu->is_on)
        return NULL;
    __sync_fetch_and_add(&cpu->depth, 1);
    if (LIKELY(*(volatile uint64_t *)&cpu->depth == 1))
        return cpu;
    __sync_fetch_and_add(&cpu->depth, -1);
    event_count_nested(index, weight);
    return NULL;
}

INLINE void event_leave(struct event_cpu *cpu)
{
    cpu->ended++;
    __sync_fetch_and_add(&cpu->depth, -1);
}

static __attribute__((noinline)) void take_overflow(const struct overflow *overflow, uint32_t index)
{
    uint64_t period = event_tick_weights_ns[index % MAX_SAMPLED_EVENTS] ?: overflow->period;
    struct event_cpu *cpu = event_enter(index, period);
    struct take take;

    if (!cpu)
        return;

    uint64_t runs = event_choose(index);

    if (runs && sample_begin(&take, SOURCE_FIRST_EVENT + index, runs * period, 0)) {
        take_stacks_at(&take, &overflow->interrupted, false);
        sample_finish(&take);
    }
    event_leave(cpu);
}

/* A tracepoint has no registers to give the leaf, so that is read into the word before the
 * callers. */
INLINE void take_traced_kernel_stack(struct take *take, void *context, uint64_t own_frames)
{
    struct kernel_stack *stack = array_at(&kernel_stacks, 0);

    if (!stack)
        return;

    long bytes = bpf_get_stack(context, &stack->record.hash, sizeof(stack->callers), own_frames);

    if (bytes <= 0)
        return;
    take->sample->kernel_leaf = walk_call_site(stack->record.hash);
    stack->caller_count = (uint64_t)bytes / sizeof(uint64_t) - 1;
    stack->record.hash = chain_seed(take->phase);
    kernel_stack_digest();
    if (stack->caller_count)
        take->sample->kernel_chain = stack->record.hash;
}

static __attribute__((noinline)) void take_traced(void *context, uint32_t index,
                                                  uint64_t own_frames)
{
    struct event_cpu *cpu = event_enter(index, 1);
    struct take take;

    if (!cpu)
        return;

    uint64_t runs = event_choose(index);

    if (runs && sample_begin(&take, SOURCE_FIRST_EVENT + index, runs, 0)) {
        take_traced_kernel_stack(&take, context, own_frames);
        take_user_stack(&take, context, start_at_kernel_entry(&take));
        sample_finish(&take);
    }
    event_leave(cpu);
}

/* A tracepoint's program that returns 0 hides the hit from everyone else who counts it. */
#define EVENT_PROGRAMS(index)                                                                      \
    SEC("?perf_event") int on_event_##index(const struct overflow *overflow)                       \
    {                                                                                              \
        divert(overflow, &event_walkers, SOURCE_FIRST_EVENT + (index));                            \
        take_overflow(overflow, index);                                                            \
        return 0;                                                                                  \
    }                                                                                              \
    SEC("?raw_tp") int on_raw_hit_##index(void *context)                                           \
    {                                                                                              \
        divert(context, &raw_hit_walkers, SOURCE_FIRST_EVENT + (index));                           \
        take_traced(context, index, RAW_TRACEPOINT_OWN_FRAMES);                                    \
        return 0;                                                                                  \
    }                                                                                              \
    SEC("?tracepoint") int on_hit_##index(void *context)                                           \
    {                                                                                              \
        divert(context, &hit_walkers, SOURCE_FIRST_EVENT + (index));                               \
        take_traced(context, index, 0);                                                            \
        return 1;                                                                                  \
    }

EVENT_PROGRAMS(0)
EVENT_PROGRAMS(1)
EVENT_PROGRAMS(2)
EVENT_PROGRAMS(3)
EVENT_PROGRAMS(4)
EVENT_PROGRAMS(5)
EVENT_PROGRAMS(6)
EVENT_PROGRAMS(7)

_Static_assert(MAX_SAMPLED_EVENTS == 8, "programs for each");
