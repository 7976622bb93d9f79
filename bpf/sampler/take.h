/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Takes a sample of the current task. Each kind of program puts these steps together:
 * identify_task, sample_begin, its stacks, and sample_finish. */
#pragma once

#include "abi/heap.h"
#include "sampler/copy.h"
#include "sampler/divert.h"
#include "sampler/filter.h"
#include "sampler/frame_pointers.h"
#include "sampler/tables.h"
#include "sampler/unmaps.h"

/* Fills in the numbers of the current task. Returns whether it is to be sampled. */
__attribute__((noinline)) int identify_task(void)
{
    struct draft *draft = array_at(&drafts, 0);
    struct task_struct *task = current_task();
    struct task_struct *leader = READ(task, group_leader);
    uint64_t host_tid = (uint32_t)READ(task, pid);
    uint64_t start_time = READ(task, start_time);

    if (!draft)
        return false;

    struct sample *sample = &draft->spill.sample;

    if (draft->last_host_tid != host_tid || draft->last_start_time != start_time) {
        draft->last_host_tid = host_tid;
        draft->last_start_time = start_time;
        sample->pid = task_tid(leader);
        sample->tid = task_tid(task);
    }
    if (!host_tid ? !settings.include_idle : !sample->pid)
        return false;
    if (!filter_passes(leader, sample->pid, sample->tid))
        return false;
    sample->image = task_image(task, leader);
    *(struct comm *)sample->thread_comm = task_comm(task);
    return true;
}

INLINE void note_user_chain(struct walk_home *home, struct sample *sample)
{
    if (home->caller_count)
        sample->user_chain = home->record.hash |= 1ULL << 63;
}

/* Returns how the stack ends, or STACK_NEEDS_TABLE where userspace has taken the sample over. */
__attribute__((noinline)) int walk_user_stack(uint32_t phase)
{
    struct draft *draft = array_at(&drafts, 0);
    struct walk_home *home = array_at(&walk_homes, 0);

    if (!draft || !home)
        return TRUNCATED_STACK_READ;

    struct sample *sample = &draft->spill.sample;

    runtime_begin(home, sample, home->record.hash, draft->unmap_count);
    if (settings.starts_at_entry || (settings.takes_heap && sample->detail & HEAP_AT_EDGE))
        walk_out_of_entry(home);
    home->layout_ns = 0;
    home->gap.bytes = 0;

    int end = settings.uses_tables ? walk_tables(sample->pid, sample->image, draft->unmap_count)
                                   : walk_frame_pointers();

    sample->layout_ns = home->layout_ns;
    sample->leaf_is_at_edge = !settings.uses_tables && home->took_edge_step;
    runtime_note_chain(home, sample);
    /* Userspace takes the walk up again at the runtime's last frame. */
    if (settings.uses_tables && (end == STACK_NEEDS_TABLE || walk_lacks_rule((uint32_t)end)) &&
        runtime_find_last_frame())
        end = STACK_NEEDS_TABLE;
    if (!settings.uses_tables || end != STACK_NEEDS_TABLE)
        return (int)runtime_stack_end(home, (uint32_t)end);
    note_user_chain(home, sample);
    /* Frame pointers are no fallback: in code without them they would skip callers unnoticed. */
    return send_copy(phase) ? STACK_NEEDS_TABLE : TRUNCATED_COPY_BUDGET;
}

/* This CPU's working memory, and what holds for one sample. */
struct take {
    struct draft *draft;
    struct walk_home *home;
    struct sample *sample;
    struct sampler_counters *counter;
    uint32_t cpu;
    uint32_t phase;
};

INLINE uint64_t chain_seed(uint32_t phase)
{
    return hash_mix(1, PHASE_EPOCH(phase));
}

/* Starts a sample with no stacks. It does not count as taken yet. */
INLINE bool sample_begin(struct take *take, uint32_t source, uint64_t weight, uint64_t detail)
{
    take->cpu = bpf_get_smp_processor_id();
    take->phase = control.phase;
    take->counter = array_at(&counters, take->cpu);
    take->draft = array_at(&drafts, 0);
    take->home = array_at(&walk_homes, 0);
    if (!take->counter || !take->draft || !take->home)
        return false;

    struct sample *sample = take->sample = &take->draft->spill.sample;

    if (settings.has_timeline)
        sample->cpu = take->cpu;
    sample->source = (uint8_t)source;
    sample->leaf_is_at_edge = false;
    sample->weight = weight;
    sample->detail = detail;
    sample->kernel_leaf = sample->kernel_chain = sample->user_leaf = sample->user_chain = 0;
    sample->runtime_chain = sample->layout_ns = take->draft->unmap_count = 0;
    sample->cgroup = current_cgroup_hash(take->phase);
    sample->stack_end = STACK_WHOLE;
    return true;
}

/* The next two set the start of the user walk, and return whether the task is in a foreign ABI. */
INLINE uint64_t start_at_registers(struct take *take, const struct arch_registers *registers)
{
    walk_home_begin(take->home, registers);
    return arch_in_foreign_abi(registers);
}

INLINE uint64_t start_at_kernel_entry(struct take *take)
{
    struct task_struct *task = current_task();
    struct arch_registers *saved = &take->draft->saved_user_registers;

    if (task_user_memory(task) && task_read_user_registers(task, saved))
        return start_at_registers(take, saved);
    take->home->state.registers.ip = 0;
    return false;
}

/* Leaves STACK_NEEDS_TABLE in a sample that userspace has taken over. */
INLINE void take_user_stack(struct take *take, void *context, uint64_t is_foreign)
{
    struct mm_struct *mm = task_user_memory(current_task());
    struct walk_home *home = take->home;
    struct sample *sample = take->sample;

    /* A kernel worker inside a process, such as io_uring's, has no user address. */
    if (!mm || !home->state.registers.ip)
        return;
    take->draft->unmap_count = mm_unmap_count(mm);
    home->entry_sp = READ(mm, start_stack);
    home->record.hash = chain_seed(take->phase);
    sample->user_leaf = home->state.registers.ip;
    if (is_foreign)
        sample->stack_end = TRUNCATED_FOREIGN_ABI;
    else if (settings.kernel_walks_user_stack)
        sample->stack_end = (uint16_t)walk_by_kernel(home, context);
    else
        sample->stack_end = (uint16_t)walk_user_stack(take->phase);
    note_user_chain(home, sample);
}

/* For a program whose context starts with the registers that it interrupted. */
INLINE void take_stacks_at(struct take *take, const struct arch_registers *interrupted,
                           bool is_at_entry)
{
    uint64_t is_foreign;

    if (arch_in_user_mode(interrupted)) {
        is_foreign = start_at_registers(take, interrupted);
        OPAQUE(is_foreign); /* or both branches' loads merge, into ones that the verifier refuses */
    } else {
        take->sample->kernel_leaf = arch_ip(interrupted);
        take->sample->kernel_chain = kernel_stack_take((void *)interrupted, chain_seed(take->phase),
                                                       is_at_entry ? arch_link(interrupted) : 0);
        is_foreign = start_at_kernel_entry(take);
    }
    take_user_stack(take, (void *)interrupted, is_foreign);
}

INLINE void sample_finish(struct take *take)
{
    take->counter->taken++;
    if (take->sample->stack_end != STACK_NEEDS_TABLE)
        store_sample(take->draft, take->cpu, take->phase);
}
