/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The open span of each thread, and how one that ends is counted. */
#pragma once

#include "abi/off_cpu.h"
#include "sampler/take.h"
#include "sampler/wait_odds.h"

const volatile struct off_cpu_settings off_cpu_settings = {};
volatile struct off_cpu_control off_cpu_control = {};

/* By the task's address, which unlike its number stays the same through exec. The entries are
 * allocated ahead, since the scheduler's locks are held while they are added. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, uint64_t);
    __type(value, struct thread_span);
} thread_spans SEC(".maps");

INLINE struct thread_span *span_of(uint64_t thread)
{
    return bpf_map_lookup_elem(&thread_spans, &thread);
}

/* Counts time under the thread and the stacks of `sample`, or under the thread alone. */
__attribute__((noinline)) int count_span_part(uint64_t thread, uint64_t end_ns, uint64_t weight,
                                              uint32_t state, uint32_t has_stack)
{
    uint32_t cpu = bpf_get_smp_processor_id();
    struct sampler_counters *counter = array_at(&counters, cpu);
    const struct thread_span *span = span_of(thread);

    if (!counter || !span)
        return 0;

    uint64_t key = has_stack ? span->sample.key : source_key(&span->sample);
    uint32_t index;

    key = hash_mix(key, state) | 1ULL << 63;
    counter->taken++;

    struct sample *slot = counts_find(cpu, control.phase, key, &index);

    if (slot && slot->key) {
        slot->count++;
        slot->weight += weight;
        return 0;
    }

    struct spill_record spill = {.type = RECORD_SPILL, .sample = span->sample};
    struct sample *sample = &spill.sample;

    sample->key = key;
    sample->count = 1;
    sample->weight = weight;
    sample->detail = state;
    sample->source = state == THREAD_RUNNING ? SOURCE_CLOCK : SOURCE_OFF_CPU;
    /* The code of a waiting thread stays mapped, and what was mapped long ago is forgotten. */
    sample->time_ns = end_ns;
    if (!has_stack)
        sample_drop_stacks(sample);
    if (slot)
        *slot = *sample;
    else if (bpf_ringbuf_output(&ring, &spill, sizeof(spill), ring_wake_flag(false)))
        count_dropped(counter, sample->source, weight, 0);
    return 0;
}

INLINE void count_lost_span(uint64_t source, uint64_t weight)
{
    struct sampler_counters *counter = array_at(&counters, bpf_get_smp_processor_id());

    if (!counter)
        return;
    counter->taken++;
    count_dropped(counter, source, weight, 0);
}

/* With `takes_unsampled`, the time on a CPU that no tick has claimed goes along. */
__attribute__((noinline)) int hand_span_over(uint64_t thread, uint64_t end_ns, uint64_t cut_ns,
                                             uint32_t takes_unsampled, uint32_t scale)
{
    struct thread_span *span = span_of(thread);

    if (!span)
        return 0;

    /* On the BPF stack, the record would leave too little for the calls below this one. */
    struct span_record *record = bpf_ringbuf_reserve(&ring, sizeof(*record), 0);

    if (record) {
        record->type = RECORD_SPAN;
        record->scale = scale;
        record->thread = thread;
        record->end_ns = end_ns;
        record->span = *span;
        record->span.unsampled_ns = takes_unsampled ? span->unsampled_ns : 0;
        bpf_ringbuf_submit(record, ring_wake_flag(false));
    } else {
        count_lost_span(span->state == THREAD_RUNNING ? SOURCE_CLOCK : SOURCE_OFF_CPU,
                        scale * (end_ns - (span->since_ns > cut_ns ? span->since_ns : cut_ns)));
    }
    if (takes_unsampled)
        span->unsampled_ns = 0;
    return 0;
}

/* One reading of the clock and of the last cut, which is never the later of the two. */
struct instant {
    uint64_t now_ns;
    uint64_t cut_ns;
};

INLINE struct instant instant_now(void)
{
    uint64_t cut_ns = off_cpu_control.cut_ns;
    uint64_t now_ns = bpf_ktime_get_ns();

    return (struct instant){now_ns > cut_ns ? now_ns : cut_ns, cut_ns};
}

INLINE void end_run(uint64_t thread, struct thread_span *span, struct instant at)
{
    if (!off_cpu_settings.is_wall)
        return;
    if (span->since_ns < at.cut_ns) {
        hand_span_over(thread, at.cut_ns, at.cut_ns, true, 1);
        span->since_ns = at.cut_ns;
    }
    if (at.now_ns > span->since_ns)
        span->unsampled_ns += at.now_ns - span->since_ns;
}

INLINE void end_wait(uint64_t thread, struct thread_span *span, struct instant at)
{
    uint64_t since_ns = span->since_ns;
    uint32_t scale = settings.samples_waits ? weigh_wait(span, &at.now_ns, at.cut_ns) : 1;

    if (!scale)
        return;
    if (since_ns < at.cut_ns || span->is_held || span->epoch != PHASE_EPOCH(control.phase)) {
        hand_span_over(thread, at.now_ns, at.cut_ns, since_ns < at.cut_ns, scale);
        return;
    }
    if (at.now_ns <= since_ns)
        return;

    bool has_stack = at.now_ns - since_ns >= off_cpu_settings.min_wait_ns;
    uint64_t woken_ns = span->woken_ns;

    if (!has_stack && !off_cpu_settings.is_wall)
        return;
    if (settings.samples_waits && span->lacks_stack)
        has_stack = false;
    if (woken_ns < since_ns || woken_ns > at.now_ns)
        woken_ns = at.now_ns;
    count_span_part(thread, at.now_ns, scale * (woken_ns - since_ns), span->state, has_stack);
    if (woken_ns < at.now_ns)
        count_span_part(thread, at.now_ns, scale * (at.now_ns - woken_ns), THREAD_RUNNABLE,
                        has_stack);
}

INLINE void begin_span(struct thread_span *span, uint16_t state, uint64_t now_ns)
{
    span->since_ns = now_ns;
    span->woken_ns = 0;
    span->state = state;
}

/* For the current task, which may have a new name or program since it last left a CPU. */
INLINE void rename_span(struct thread_span *span)
{
    struct task_struct *task = current_task();

    *(struct comm *)span->sample.comm = task_comm(READ(task, group_leader));
    *(struct comm *)span->sample.thread_comm = task_comm(task);
    span->sample.key = 0;
}

/* A tick stands for all the time that its thread has run since the last one, as the switches
 * measured it. Ticks alone would be far off for a thread that runs in short bursts. */
INLINE void weigh_tick(struct take *take)
{
    uint64_t thread = bpf_get_current_task();
    struct thread_span *span = off_cpu_control.resumed_ns ? span_of(thread) : 0;

    if (!span || span->state != THREAD_RUNNING)
        return;

    struct instant at = instant_now();

    end_run(thread, span, at);
    take->sample->weight = span->unsampled_ns;
    span->unsampled_ns = 0;
    span->since_ns = at.now_ns;
    span->sample.cgroup = take->sample->cgroup;
    rename_span(span);
}
