/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The sampler: on each tick of a CPU's clock, filter, take the stacks, and count them.
 *
 * Most steps are global functions that share per-CPU memory, because the verifier checks each of
 * those once, on its own. That keeps loading quick. */
#include "sampler/copy.h"
#include "sampler/filter.h"
#include "sampler/frame_pointers.h"
#include "sampler/tables.h"

char sampler_license[] SEC("license") = "Dual BSD/GPL";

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
    if (!settings.uses_tables)
        return walk_frame_pointers();

    struct sample *sample = &draft->spill.sample;

    home->layout_ns = 0;

    int end = walk_tables(sample->pid, sample->image, draft->unmap_count);

    sample->layout_ns = home->layout_ns;
    if (end != STACK_NEEDS_TABLE)
        return end;
    note_user_chain(home, sample);
    /* Frame pointers are no fallback: in code without them they would skip callers unnoticed. */
    return send_copy(phase) ? STACK_NEEDS_TABLE : TRUNCATED_COPY_BUDGET;
}

SEC("perf_event")
int on_sample(const struct arch_registers *interrupted)
{
    if (!identify_task())
        return 0;

    uint32_t cpu = bpf_get_smp_processor_id();
    uint32_t phase = control.phase;
    struct sampler_counters *counter = array_at(&counters, cpu);
    struct draft *draft = array_at(&drafts, 0);
    struct walk_home *home = array_at(&walk_homes, 0);

    if (!counter || !draft || !home)
        return 0;

    struct sample *sample = &draft->spill.sample;
    struct task_struct *task = current_task();
    struct mm_struct *mm = task_user_memory(task);
    uint64_t seed = hash_mix(1, PHASE_EPOCH(phase));
    uint64_t is_foreign;

    counter->taken++;
    if (settings.has_timeline)
        sample->cpu = cpu;
    sample->kernel_leaf = sample->kernel_chain = sample->user_leaf = sample->user_chain = 0;
    sample->layout_ns = draft->unmap_count = 0;
    sample->cgroup = current_cgroup_hash(phase);
    sample->stack_end = STACK_WHOLE;
    if (arch_in_user_mode(interrupted)) {
        walk_home_begin(home, interrupted);
        is_foreign = arch_in_foreign_abi(interrupted);
        OPAQUE(is_foreign); /* or the two loads merge, into one that the verifier refuses */
    } else {
        sample->kernel_leaf = arch_ip(interrupted);
        sample->kernel_chain = kernel_stack_take((void *)interrupted, seed);
        if (mm && !task_read_user_registers(task, &draft->saved_user_registers))
            mm = 0;
        walk_home_begin(home, &draft->saved_user_registers);
        is_foreign = arch_in_foreign_abi(&draft->saved_user_registers);
    }
    /* A kernel worker inside a process, such as io_uring's, has no user address. */
    if (mm && home->state.registers.ip) {
        draft->unmap_count = (uint64_t)READ(mm, ARCH_MM_UNMAP_COUNT);
        home->entry_sp = READ(mm, start_stack);
        home->record.hash = seed;
        sample->user_leaf = home->state.registers.ip;
        if (is_foreign)
            sample->stack_end = TRUNCATED_FOREIGN_ABI;
        else if (settings.kernel_walks_user_stack)
            sample->stack_end = walk_by_kernel(home, (void *)interrupted);
        else
            sample->stack_end = (uint32_t)walk_user_stack(phase);
        note_user_chain(home, sample);
    }
    if (sample->stack_end != STACK_NEEDS_TABLE)
        store_sample(draft, cpu, phase);
    return 0; /* perf writes no sample of its own */
}

SEC("raw_tp/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args *context)
{
    filter_inherit((struct task_struct *)context->args[1]);
    return 0;
}

/* A program may end, and be deleted, moments after its first sample. The collector gets a head
 * start on each file that it has not met. */
SEC("raw_tp/sched_process_exec")
int on_exec(void *context __attribute__((unused)))
{
    struct task_struct *task = current_task();
    uint32_t pid = task_tid(task);

    if (!pid || !filter_passes(task, pid, pid))
        return 0;

    struct inode *inode = BPF_CORE_READ(task, mm, exe_file, f_inode);
    uint64_t file = hash_mix((uint64_t)inode, BPF_CORE_READ(inode, i_ino));

    announce_process(hash_mix(file, BPF_CORE_READ(inode, i_generation)), pid,
                     task_image(task, task), bpf_ktime_get_ns());
    return 0;
}

/* Never attached: the collector runs it once, to learn what userspace cannot see. */
SEC("raw_tp")
int introduce_profiler(void *context __attribute__((unused)))
{
    struct task_struct *task = current_task();
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    uint32_t level = BPF_CORE_READ(pid, level);

    control.namespace_level = level;
    control.namespace_address = pid_at_level(pid, level).namespace_address;
    control.clock_ns = bpf_ktime_get_ns();
    return 0;
}
