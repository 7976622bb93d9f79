/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Time off the CPU, by the stack that left it.
 *
 * These run with interrupts off and a run queue locked. The ring buffer wakes its reader through
 * irq_work, after both have ended. */
#pragma once

#include "sampler/off_cpu_threads.h"

__attribute__((noinline)) int switch_in(uint64_t thread, uint64_t now_ns, uint64_t cut_ns)
{
    struct thread_span *span = span_of(thread);

    if (!span || span->state == THREAD_RUNNING)
        return 0;
    end_wait(thread, span, (struct instant){now_ns, cut_ns});
    begin_span(span, THREAD_RUNNING, now_ns);
    return 0;
}

/* The current thread is leaving a CPU. If its span is still a wait, the kernel did not run this
 * program when it came on, and the growth of its CPU time tells when that was. In a wall profile
 * the ticks of that run have weighed one period each, so the run itself is not counted again. */
INLINE void end_overlooked_wait(uint64_t thread, struct thread_span *span, struct instant at)
{
    uint64_t cpu_ns = READ(current_task(), se.sum_exec_runtime);
    uint64_t ran_ns = cpu_ns - span->cpu_ns;

    span->cpu_ns = cpu_ns;
    if (span->state == THREAD_RUNNING || at.now_ns < span->since_ns ||
        ran_ns > at.now_ns - span->since_ns)
        return;

    uint64_t end_ns = at.now_ns - ran_ns;

    switch_in(thread, end_ns > at.cut_ns ? end_ns : at.cut_ns, at.cut_ns);
    span->since_ns = at.now_ns;
}

/* For the current thread, if it has ended or is a target no more. */
__attribute__((noinline)) int forget_thread(uint64_t thread, uint64_t now_ns, uint64_t cut_ns)
{
    struct thread_span *span = span_of(thread);

    if (!span)
        return 0;
    end_overlooked_wait(thread, span, (struct instant){now_ns, cut_ns});
    end_run(thread, span, (struct instant){now_ns, cut_ns});
    if (off_cpu_settings.is_wall && span->unsampled_ns) {
        rename_span(span);
        begin_span(span, THREAD_RUNNING, now_ns);
        hand_span_over(thread, now_ns, cut_ns, true, 1);
    }
    bpf_map_delete_elem(&thread_spans, &thread);
    return 0;
}

__attribute__((noinline)) int add_thread(uint64_t thread, uint64_t now_ns)
{
    struct thread_span span = {.since_ns = now_ns};

    if (bpf_map_update_elem(&thread_spans, &thread, &span, BPF_ANY))
        __sync_fetch_and_add(&off_cpu_control.waits_without_room, 1);
    return 0;
}

/* Puts the sample that has just been taken into the span. */
__attribute__((noinline)) int keep_stacks(uint64_t thread, uint32_t phase)
{
    struct draft *draft = array_at(&drafts, 0);
    const struct walk_home *home = array_at(&walk_homes, 0);
    struct thread_span *span = span_of(thread);

    if (!draft || !home || !span)
        return 0;

    struct sample *sample = &draft->spill.sample;

    span->epoch = PHASE_EPOCH(phase);
    span->is_held = sample->stack_end == STACK_NEEDS_TABLE;
    span->lacks_stack = false;
    span->is_final = runtime_is_walking(home);
    sample->weight = sample->detail = 0;
    sample->key = sample_key(sample, draft->unmap_count);
    if (sample->key == span->sample.key)
        return 0;
    if (!span->is_held && !introduce_sample(phase)) {
        sample->stack_end = STACK_LOST;
        sample->key = source_key(sample);
    }
    span->sample = *sample;
    return 0;
}

/* All that a switch does where waits are sampled, unless it returns true: then the stacks of the
 * current thread are to be taken, or its span is to be added or removed. */
__attribute__((noinline)) int switch_wants_stacks(uint64_t thread, uint64_t next,
                                                  uint32_t was_preempted)
{
    struct instant at = instant_now();
    uint32_t bits = task_state_bits(current_task());
    uint16_t state = waiting_state(was_preempted ? 0 : bits);

    switch_in(next, at.now_ns, at.cut_ns);

    struct thread_span *span = span_of(thread);

    if (!span)
        return READ(current_task(), pid) && identify_task();
    if (bits & TASK_DEAD ||
        (off_cpu_settings.filter_cpus && !is_target_cpu(bpf_get_smp_processor_id())))
        return true;
    end_overlooked_wait(thread, span, at);
    span->state = THREAD_RUNNING;
    if (draw_wait(thread, span, state, at.now_ns))
        return true;
    begin_span(span, state, at.now_ns);
    span->lacks_stack = true;
    span->is_held = false;
    return false;
}

SEC("?raw_tp/sched_switch")
int on_switch(struct bpf_raw_tracepoint_args *context)
{
    if (!off_cpu_control.resumed_ns)
        return 0;
#ifndef WALKER_HEADER /* a walker's program runs after the sampler's has drawn the lot */
    if (settings.samples_waits &&
        !switch_wants_stacks(context->args[1], context->args[2], (uint8_t)context->args[0]))
        return 0;
#endif
    divert(context, &raw_hit_walkers, SOURCE_OFF_CPU);

    struct instant at = instant_now();
    uint64_t thread = context->args[1];
    uint32_t bits = task_state_bits(current_task());
    bool was_preempted = (uint8_t)context->args[0];
    struct take take;

    switch_in(context->args[2], at.now_ns, at.cut_ns);
    /* The weight and the detail tell userspace which span a copy of the stack belongs to. */
    if (bits & TASK_DEAD || !identify_task() ||
        !sample_begin(&take, SOURCE_OFF_CPU, at.now_ns, thread) ||
        take.sample->pid == off_cpu_settings.own_pid || !is_target_cpu(take.cpu))
        return forget_thread(thread, at.now_ns, at.cut_ns);

    struct thread_span *span = span_of(thread);

    if (!span) {
        add_thread(thread, at.now_ns);
        if (!(span = span_of(thread)))
            return 0;
    }
    end_overlooked_wait(thread, span, at);
    span->state = THREAD_RUNNING;
    end_run(thread, span, at);
    begin_span(span, waiting_state(was_preempted ? 0 : bits), at.now_ns);
    /* Userspace finds the leaf, below the frames of tracing. */
    take.sample->kernel_chain = kernel_stack_take(context, chain_seed(take.phase), 0);
    take_user_stack(&take, context, start_at_kernel_entry(&take));
    keep_stacks(thread, take.phase);
    if (settings.samples_waits)
        span->delay_ns = (uint32_t)(bpf_ktime_get_ns() - span->since_ns);
    return 0;
}

SEC("?raw_tp/sched_wakeup")
int on_wakeup(struct bpf_raw_tracepoint_args *context)
{
    struct thread_span *span = span_of(context->args[0]);

    if (span && !span->woken_ns &&
        (span->state == THREAD_SLEEPING || span->state == THREAD_UNINTERRUPTIBLE))
        span->woken_ns = bpf_ktime_get_ns();
    return 0;
}
