/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The sample in the making, and how it reaches the count map. */
#pragma once

#include "sampler/cgroup.h"
#include "sampler/counts.h"
#include "sampler/kernel_stack.h"
#include "sampler/runtime.h"

struct draft {
    struct spill_record spill;
    uint64_t unmap_count;

    /* Finding a task's numbers in a nested PID namespace takes two helper calls. */
    uint64_t last_host_tid;
    uint64_t last_start_time;

    uint64_t copy_budget_spent_until_ns;
    struct arch_registers saved_user_registers;
};

PER_CPU_VALUE(drafts, struct draft);

INLINE void announce_process(uint64_t occasion, uint32_t pid, uint64_t image, uint64_t time_ns)
{
    struct process_record record = {RECORD_PROCESS, pid, time_ns, image};

    ring_send_once(occasion, &record, sizeof(record), true);
}

INLINE bool send_chain(struct chain_record *record, uint64_t count, uint64_t max_count,
                       uint32_t phase)
{
    OPAQUE(count);
    if (count > max_count)
        return false;
    record->type = RECORD_CHAIN;
    record->epoch = PHASE_EPOCH(phase);
    return ring_send_once(record->hash, record, sizeof(*record) + count * sizeof(uint64_t), false);
}

/* The last eighth of the ring is for chains: a stack is worth more than a time. The collector sees
 * from a slot's count how many times did not fit. */
INLINE void send_moment(uint32_t slot)
{
    if (!settings.has_timeline ||
        bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > settings.ring_bytes / 8 * 7)
        return;

    struct moment_record record = {RECORD_MOMENT, slot, bpf_ktime_get_ns()};

    bpf_ringbuf_output(&ring, &record, sizeof(record), ring_wake_flag(false));
}

/* Completes the first sample of its kind, and sends ahead what the collector needs to make sense
 * of it: word of a new process, and a cgroup and chains that it has not seen. Returns whether they
 * fitted. */
__attribute__((noinline)) int introduce_sample(uint32_t phase)
{
    struct draft *draft = array_at(&drafts, 0);
    struct kernel_stack *kernel = array_at(&kernel_stacks, 0);
    struct walk_home *user = array_at(&walk_homes, 0);
    struct task_struct *task = current_task();

    if (!draft || !kernel || !user)
        return false;

    struct sample *sample = &draft->spill.sample;

    sample->count = 1;
    sample->time_ns = bpf_ktime_get_ns();
    *(struct comm *)sample->comm = task_comm(READ(task, group_leader));
    if (sample->user_leaf) {
        struct mm_struct *mm = READ(task, mm);

        /* exec_vm, the amount of mapped code, changes when a library is loaded. */
        announce_process(hash_mix(hash_mix(sample->image, sample->pid), READ(mm, exec_vm)),
                         sample->pid, sample->image, sample->time_ns);
    }
    if (sample->cgroup && !send_cgroup_path(sample->cgroup, phase))
        return false;
    if (sample->kernel_chain &&
        !send_chain(&kernel->record, kernel->caller_count, KERNEL_MAX_FRAMES, phase))
        return false;
    if (!runtime_send_chain(sample, phase))
        return false;
    return !sample->user_chain ||
           send_chain(&user->record, user->caller_count, USER_MAX_CALLERS, phase);
}

INLINE void count_dropped(struct sampler_counters *counter, uint64_t source, uint64_t weight,
                          uint64_t objects)
{
    OPAQUE(source);
    if (source >= SOURCE_COUNT)
        return;
    OPAQUE(weight); /* clang turns adding 0 into an atomic OR, which Linux 5.10 lacks */
    __sync_fetch_and_add(&counter->dropped[source].count, 1);
    __sync_fetch_and_add(&counter->dropped[source].weight, weight);
    OPAQUE(objects);
    if (settings.takes_heap)
        __sync_fetch_and_add(&counter->dropped[source].objects, objects);
}

INLINE void add_to_slot(struct sample *slot, const struct sample *sample)
{
    slot->count++;
    slot->weight += sample->weight;
    if (settings.takes_heap)
        slot->objects += sample->objects;
}

INLINE uint64_t source_key(const struct sample *sample)
{
    uint64_t who = (uint64_t)sample->source << 48 | (uint64_t)sample->stack_end << 32 | sample->tid;

    return hash_mix(hash_mix(hash_mix(sample->image, who), sample->detail), sample->cgroup);
}

__attribute__((noinline)) int store_new_sample(uint32_t cpu, uint32_t phase)
{
    struct sampler_counters *counter = array_at(&counters, cpu);
    struct draft *draft = array_at(&drafts, 0);

    if (!counter || !draft)
        return 0;

    struct sample *sample = &draft->spill.sample;

    if (!introduce_sample(phase)) {
        /* The thread is still known, so the loss can stand under its name. */
        sample->stack_end = STACK_LOST;
        sample->key = source_key(sample) | 1ULL << 63;
    }

    uint32_t index;
    struct sample *slot = counts_find(cpu, phase, sample->key, &index);

    if (!slot) {
        draft->spill.type = RECORD_SPILL;
        if (bpf_ringbuf_output(&ring, &draft->spill, sizeof(draft->spill), ring_wake_flag(false)))
            count_dropped(counter, sample->source, sample->weight, sample->objects);
        return 0;
    }
    if (slot->key)
        add_to_slot(slot, sample);
    else
        *slot = *sample;
    send_moment(index);
    return 0;
}

INLINE uint64_t sample_key(const struct sample *sample, uint64_t unmap_count)
{
    const struct comm *comm = (const struct comm *)sample->thread_comm;
    uint64_t key = source_key(sample);

    key = hash_mix(hash_mix(key, comm->words[0]), comm->words[1]);
    key = hash_mix(hash_mix(key, sample->kernel_leaf), sample->kernel_chain);
    key = hash_mix(hash_mix(key, sample->user_leaf), sample->user_chain);
    /* Samples on both sides of an munmap stay apart: their addresses may mean different code. */
    return hash_mix(key, unmap_count ^ sample->runtime_chain) | 1ULL << 63;
}

INLINE void store_sample(struct draft *draft, uint32_t cpu, uint32_t phase)
{
    struct sample *sample = &draft->spill.sample;

    uint64_t era = draft->unmap_count;

    if (UNLIKELY(control.timed_pids[sample->pid / 64 % TIMED_PID_WORDS] >> sample->pid % 64 & 1))
        era = hash_mix(era, bpf_ktime_get_ns() >> TIMED_MOMENT_SHIFT);
    sample->key = sample_key(sample, era);

    uint32_t index;
    struct sample *slot = counts_find(cpu, phase, sample->key, &index);

    if (slot && slot->key) {
        add_to_slot(slot, sample);
        send_moment(index);
    } else {
        store_new_sample(cpu, phase);
    }
}
