/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The sampler: on each tick of a CPU's clock, filter, take the stacks, and count them.
 *
 * A sample that is like an earlier one only raises a count. The first of its kind also sends what
 * the collector needs to make sense of it: chains that it has not seen, and word of a new process.
 */
#include "sampler/counts.h"
#include "sampler/filter.h"
#include "sampler/kernel_stack.h"
#include "sampler/user_stack.h"

char sampler_license[] SEC("license") = "Dual BSD/GPL";

/* The sample in the making. */
struct draft {
    struct arch_registers user_registers;
    struct spill_record spill;

    /* Finding a task's numbers in a nested PID namespace takes two helper calls. */
    uint64_t last_host_tid;
    uint64_t last_start_time;
};

PER_CPU_VALUE(drafts, struct draft);

INLINE void announce_process(uint64_t occasion, uint32_t pid, uint64_t image)
{
    struct process_record record = {RECORD_PROCESS, pid, bpf_ktime_get_ns(), image};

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

INLINE bool send_chains(const struct sample *sample, uint32_t phase)
{
    struct kernel_stack *kernel = array_at(&kernel_stacks, 0);
    struct walk_home *user = array_at(&walk_homes, 0);

    if (!kernel || !user)
        return false;
    if (sample->kernel_chain &&
        !send_chain(&kernel->record, kernel->caller_count, KERNEL_MAX_FRAMES, phase))
        return false;
    return !sample->user_chain ||
           send_chain(&user->record, user->caller_count, USER_MAX_CALLERS, phase);
}

/* Stores the first sample of its kind. Global, so that the verifier checks it once. */
__attribute__((noinline)) int store_new_sample(uint32_t cpu, uint32_t phase)
{
    struct sampler_counters *counter = array_at(&counters, cpu);
    struct draft *draft = array_at(&drafts, 0);
    struct task_struct *task = current_task();

    if (!counter || !draft)
        return 0;

    struct sample *sample = &draft->spill.sample;

    sample->count = 1;
    sample->time_ns = bpf_ktime_get_ns();
    *(struct comm *)sample->comm = task_comm(READ(task, group_leader));
    if (sample->user_leaf) {
        struct mm_struct *mm = READ(task, mm);

        /* exec_vm, the amount of mapped code, changes when a library is loaded. */
        announce_process(hash_mix(hash_mix(sample->image, sample->pid), READ(mm, exec_vm)),
                         sample->pid, sample->image);
    }
    if (!send_chains(sample, phase)) {
        /* The thread is still known, so the loss can stand under its name. */
        sample->key = hash_mix(sample->image, sample->tid) | 1ULL << 63;
        sample->stack_end = STACK_LOST;
    }

    struct sample *slot = counts_find(cpu, phase, sample->key);

    if (!slot) {
        draft->spill.type = RECORD_SPILL;
        if (bpf_ringbuf_output(&ring, &draft->spill, sizeof(draft->spill), ring_wake_flag(false)))
            counter->lost_map_full++;
    } else if (slot->key) {
        slot->count++;
    } else {
        *slot = *sample;
    }
    return 0;
}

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

INLINE uint64_t sample_key(const struct sample *sample, uint64_t unmap_count)
{
    const struct comm *comm = (const struct comm *)sample->thread_comm;
    uint64_t key = hash_mix(sample->image, (uint64_t)sample->stack_end << 32 | sample->tid);

    key = hash_mix(hash_mix(key, comm->words[0]), comm->words[1]);
    key = hash_mix(hash_mix(key, sample->kernel_leaf), sample->kernel_chain);
    key = hash_mix(hash_mix(key, sample->user_leaf), sample->user_chain);
    /* Samples on both sides of an munmap stay apart: their addresses may mean different code. */
    return hash_mix(key, unmap_count) | 1ULL << 63;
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
    uint64_t unmap_count = 0;

    counter->taken++;
    sample->kernel_leaf = sample->kernel_chain = sample->user_leaf = sample->user_chain = 0;
    sample->stack_end = STACK_WHOLE;
    if (arch_in_user_mode(interrupted)) {
        arch_copy_registers(&draft->user_registers, interrupted);
    } else {
        sample->kernel_leaf = arch_ip(interrupted);
        sample->kernel_chain = kernel_stack_take((void *)interrupted, seed);
        if (mm && !task_read_user_registers(task, &draft->user_registers))
            mm = 0;
    }
    if (mm) {
        unmap_count = (uint64_t)READ(mm, ARCH_MM_UNMAP_COUNT);
        home->entry_sp = READ(mm, start_stack);
        home->record.hash = seed;
        home->caller_count = 0;
        user_stack_take(home, (void *)interrupted, &draft->user_registers, sample);
    }
    sample->key = sample_key(sample, unmap_count);

    struct sample *slot = counts_find(cpu, phase, sample->key);

    if (slot && slot->key)
        slot->count++;
    else
        store_new_sample(cpu, phase);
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
                     task_image(task, task));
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
