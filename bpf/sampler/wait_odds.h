/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Chooses the waits whose stacks are taken, where waits are sampled.
 *
 * A stack can be taken only as its wait begins, before the length is known. So the choice goes by
 * the mean of the earlier waits at the same site: one place in one thread. One wait in `odds` gets
 * a stack, and then counts `odds` times. The odds depend only on the past, so whatever they are,
 * the expected sum is the true one. A poor choice of odds costs precision or time, and adds no
 * bias. */
#pragma once

#include "abi/off_cpu.h"
#include "sampler/store.h"

#define SITE_MEMORY_WAITS 256 /* the mean follows about this many */
#define SITE_MAX_WAIT_NS 0xffffffff
#define SITE_NEW_WAITS 8 /* a site with fewer has no mean to trust */

/* Each wait at a new site gets a stack. A thread that keeps finding new sites, as by recursion, is
 * held to one such stack in WAIT_PERIOD_NS, after this many. */
#define NEW_SITE_BURST 64
#define NEW_SITE_ODDS 64

/* A site's surplus is put down to chance while it is less than what this many samples weigh. */
#define SITE_SLACK_SAMPLES 4

/* Direct-mapped. CPUs may race for an entry, which can only make the odds less apt. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct wait_site);
} wait_sites SEC(".maps");

/* A thread can be preempted anywhere, and where has no bearing on how long it then waits. So all
 * its preemptions share a site, which lies in its span to spare a cache miss. */
INLINE struct wait_site *site_entry(struct thread_span *span, uint32_t state)
{
    return state == THREAD_RUNNABLE ? &span->preemptions
                                    : array_at(&wait_sites, span->site % WAIT_SITES);
}

/* The site at which the current thread begins to wait; 0 for a preemption. */
INLINE uint32_t current_site(uint64_t thread, uint32_t state)
{
    struct draft *draft = state == THREAD_RUNNABLE ? 0 : array_at(&drafts, 0);

    if (!draft)
        return 0;

    uint64_t hash = hash_mix(thread, state);

    if (task_read_user_registers(current_task(), &draft->saved_user_registers)) {
        hash = hash_mix(hash, arch_ip(&draft->saved_user_registers));
        hash = hash_mix(hash, arch_sp(&draft->saved_user_registers));
    }
    return (uint32_t)hash;
}

/* Returns the mean of the site's earlier waits, or 0 where there are none. */
INLINE uint64_t site_note_wait(struct wait_site *entry, uint32_t site, uint64_t wait_ns)
{
    if (entry->tag != (uint16_t)(site >> 16))
        *entry = (struct wait_site){.tag = (uint16_t)(site >> 16)};

    uint64_t waits = entry->waits, mean_ns = entry->mean_ns;

    if (wait_ns > SITE_MAX_WAIT_NS)
        wait_ns = SITE_MAX_WAIT_NS;
    entry->mean_ns = (uint32_t)((mean_ns * waits + wait_ns) / (waits + 1));
    entry->waits = (uint16_t)(waits + (waits < SITE_MEMORY_WAITS - 1));
    return mean_ns;
}

INLINE uint32_t new_site_odds(struct thread_span *span, uint64_t now_ns)
{
    uint64_t spent_until_ns = span->new_sites_ns > now_ns ? span->new_sites_ns : now_ns;

    if (spent_until_ns - now_ns > NEW_SITE_BURST * WAIT_PERIOD_NS)
        return NEW_SITE_ODDS;
    span->new_sites_ns = spent_until_ns + WAIT_PERIOD_NS;
    return 1;
}

/* For a wait at `span->site` that begins now. */
INLINE uint32_t site_odds(struct thread_span *span, uint32_t state, uint64_t now_ns)
{
    const struct wait_site *entry = site_entry(span, state);
    bool is_preempted = state == THREAD_RUNNABLE;

    if (!entry || entry->tag != (uint16_t)(span->site >> 16) ||
        entry->waits < (is_preempted ? 1 : SITE_NEW_WAITS))
        return new_site_odds(span, now_ns);

    uint32_t period_ns = is_preempted ? PREEMPTED_PERIOD_NS : WAIT_PERIOD_NS;
    uint32_t mean_ns = entry->mean_ns;

    if (mean_ns <= period_ns / WAIT_MAX_ODDS)
        return WAIT_MAX_ODDS;
    return mean_ns < period_ns ? period_ns / mean_ns : 1;
}

/* Notes the current thread's name, program and cgroups. Returns whether any has changed. */
INLINE bool thread_has_changed(struct thread_span *span)
{
    struct task_struct *task = current_task();
    struct comm comm = task_comm(task);
    uint64_t cgroups = (uint64_t)READ(task, cgroups);
    uint32_t identity =
        (uint32_t)hash_mix(hash_mix(READ(task, self_exec_id), comm.words[0]), comm.words[1]);

    if (identity == span->identity && cgroups == span->cgroups)
        return false;
    span->identity = identity;
    span->cgroups = cgroups;
    return true;
}

/* Draws the lot for the wait that the current thread begins. A wait without a stack may still be
 * counted, under the thread's last labels, so a stack is always taken where those are stale. */
INLINE bool draw_wait(uint64_t thread, struct thread_span *span, uint32_t state, uint64_t now_ns)
{
    span->site = current_site(thread, state);

    uint32_t odds = thread_has_changed(span) || span->epoch != PHASE_EPOCH(control.phase)
                        ? 1
                        : site_odds(span, state, now_ns);

    span->odds = (uint16_t)odds;
    return odds == 1 || !((uint64_t)bpf_get_prandom_u32() * odds >> 32);
}

/* While a stack is walked, the CPU runs no thread, so that wait is unlike those that it stands for.
 * One for a thread on the same CPU is longer, which can double a short one. One for a timer is not,
 * and can be shorter. Nothing tells the kinds apart, but all waits are timed. So while a site's
 * samples add up to too much, the walk's time is taken out of each, and while they add up to too
 * little, it is put in. Doing only the first would cut off one side of chance, which is a bias.
 *
 * Returns how many times the wait counts. Its end, and its wake-up with it, can only move back. */
INLINE uint32_t offset_walk_delay(struct thread_span *span, const struct wait_site *entry,
                                  uint64_t *end_ns)
{
    uint64_t wait_ns = *end_ns - span->since_ns;
    uint64_t delay_ns = span->delay_ns < wait_ns ? span->delay_ns : wait_ns;
    int64_t slack_ns = (int64_t)(SITE_SLACK_SAMPLES * wait_ns * span->odds);

    if (entry->surplus_ns < -slack_ns)
        return span->odds + (uint32_t)((span->odds * delay_ns + wait_ns / 2) / wait_ns);
    if (entry->surplus_ns <= slack_ns)
        return span->odds;
    if (span->woken_ns)
        span->woken_ns =
            span->woken_ns > span->since_ns + delay_ns ? span->woken_ns - delay_ns : span->since_ns;
    *end_ns -= delay_ns;
    return span->odds;
}

/* Notes the wait that ends at `*end_ns`, which it may move back. Returns how many times it counts.
 * One that would weigh too much, or that a cut has split, counts once even without a stack. That
 * rule does not look at the lot, so it adds no bias. */
INLINE uint32_t weigh_wait(struct thread_span *span, uint64_t *end_ns, uint64_t cut_ns)
{
    struct wait_site *entry = site_entry(span, span->state);

    if (!entry || !span->odds || *end_ns <= span->since_ns)
        return 1;

    uint64_t wait_ns = *end_ns - span->since_ns;
    uint64_t mean_ns = site_note_wait(entry, span->site, wait_ns);

    if (span->odds == 1 || span->since_ns < cut_ns ||
        (wait_ns * span->odds > WAIT_MAX_WEIGHT_NS && wait_ns > WAIT_NEAR_MEANS * mean_ns))
        return 1;
    entry->surplus_ns -= (int64_t)wait_ns;
    if (span->lacks_stack)
        return 0;

    uint32_t scale = offset_walk_delay(span, entry, end_ns);

    entry->surplus_ns += (int64_t)((*end_ns - span->since_ns) * scale);
    return scale;
}
