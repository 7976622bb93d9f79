/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The sampler: on each tick, event, probe hit or wait, filter, take the stacks, and count them.
 *
 * Most steps are global functions that share per-CPU memory, because the verifier checks each of
 * those once, on its own. That keeps loading quick. */
#include "sampler/clock.h"
#include "sampler/events.h"
#include "sampler/go_heap.h"
#include "sampler/heap.h"
#include "sampler/heap_hooks.h"
#include "sampler/heap_probes.h"
#include "sampler/off_cpu.h"
#include "sampler/oom.h"
#include "sampler/probe.h"

char sampler_license[] SEC("license") = "Dual BSD/GPL";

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

SEC("raw_tp/vm_unmapped_area")
int on_new_mapping(void *context __attribute__((unused)))
{
    count_new_mapping();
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
    control.profiler_inode = (uint64_t)BPF_CORE_READ(task, mm, exe_file, f_inode);
    control.needs_mapping_counts = needs_mapping_counts();
    control.clock_ns = bpf_ktime_get_ns();
    return 0;
}
