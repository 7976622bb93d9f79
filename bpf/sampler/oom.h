/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Tells of each process that the kernel kills for lack of memory.
 *
 * oom:mark_victim alone does not prove a kill. The kernel also marks a task that was ending anyway,
 * to let it use the reserves of memory. And before Linux 6.9 the tracepoint gives only a number in
 * the first PID namespace. A real kill sends SIGKILL just before the mark, under the victim's task
 * lock, and so on the same CPU. That signal's tracepoint gives the task on every kernel. */
#pragma once

#include "abi/oom.h"
#include "sampler/filter.h"

/* The kernel's SIGKILL, SEND_SIG_PRIV and TRACE_SIGNAL_DELIVERED. */
#define OOM_SIGNAL 9
#define SIGNAL_FROM_KERNEL 1
#define SIGNAL_WAS_QUEUED 0

/* Two addresses of tasks. */
struct kernel_kill {
    uint64_t sender;
    uint64_t victim;
};

PER_CPU_VALUE(last_kernel_kill, struct kernel_kill);

SEC("?raw_tp/signal_generate")
int on_kill_signal(struct bpf_raw_tracepoint_args *context)
{
    if ((int)context->args[0] != OOM_SIGNAL || context->args[1] != SIGNAL_FROM_KERNEL ||
        (int)context->args[4] != SIGNAL_WAS_QUEUED)
        return 0;

    struct kernel_kill *kill = array_at(&last_kernel_kill, 0);

    if (kill)
        *kill = (struct kernel_kill){bpf_get_current_task(), context->args[2]};
    return 0;
}

/* The filters by name and by container are left out, since only the collector can judge those. */
INLINE bool oom_victim_is_target(struct task_struct *victim, uint32_t pid)
{
    return pid && filter_passes_numbers(pid, pid) &&
           (!settings.filter_cgroup ||
            is_under_target_cgroup((uint64_t)BPF_CORE_READ(victim, cgroups, dfl_cgrp)));
}

SEC("?raw_tp/mark_victim")
int on_oom_victim(struct bpf_raw_tracepoint_args *context)
{
    struct kernel_kill *kill = array_at(&last_kernel_kill, 0);

    if (!kill || kill->sender != bpf_get_current_task())
        return 0;

    struct task_struct *victim = (struct task_struct *)kill->victim;
    uint64_t marked = context->args[0];

    kill->sender = 0;
    if (marked != kill->victim && marked != (uint32_t)BPF_CORE_READ(victim, pid))
        return 0;

    struct task_struct *leader = BPF_CORE_READ(victim, group_leader);
    struct oom_record record = {
        .type = RECORD_OOM_KILL,
        .pid = task_tid_in_our_namespace(leader),
        .time_ns = bpf_ktime_get_ns(),
    };

    if (!oom_victim_is_target(victim, record.pid))
        return 0;
    bpf_core_read(record.comm, sizeof(record.comm), &leader->comm);
    bpf_ringbuf_output(&ring, &record, sizeof(record), BPF_RB_FORCE_WAKEUP);
    return 0;
}
