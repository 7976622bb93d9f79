/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Decides which tasks are sampled. */
#pragma once

#include "sampler/cgroup.h"
#include "sampler/task.h"

/* One bit for each possible number, so these never fill up. A bit outlives its task, which keeps
 * the task's last moments in the profile, and is set right when the number is next given out. */
SHARED_ARRAY(target_pids, uint64_t);
SHARED_ARRAY(target_tids, uint64_t);

/* Names that the collector has found not to match. It filters the samples of all others itself. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, struct comm);
    __type(value, uint8_t);
} refused_comms SEC(".maps");

/* Likewise, the hashes of cgroups that are outside the target container. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1);
    __type(key, uint64_t);
    __type(value, uint8_t);
} refused_cgroups SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, uint32_t);
} target_cgroup SEC(".maps");

volatile uint64_t target_cgroup_id = 0;

INLINE bool bitmap_has(void *bitmap, uint32_t id)
{
    uint64_t *word = array_at(bitmap, id / 64);

    return word && *word >> id % 64 & 1;
}

/* Linux 5.10 has only an atomic add. It is enough, since nobody else changes this bit. */
INLINE void bitmap_assign(void *bitmap, uint32_t id, bool value)
{
    uint64_t *word = array_at(bitmap, id / 64);
    uint64_t bit = 1ULL << id % 64;

    if (word && !!(*word & bit) != value)
        __sync_fetch_and_add(word, value ? bit : -bit);
}

INLINE bool filter_passes_numbers(uint32_t pid, uint32_t tid)
{
    return !(settings.filter_pids || settings.filter_tids) ||
           (settings.filter_pids && bitmap_has(&target_pids, pid)) ||
           (settings.filter_tids && bitmap_has(&target_tids, tid));
}

INLINE bool filter_passes_container(uint64_t cgroup)
{
    return cgroup && !bpf_map_lookup_elem(&refused_cgroups, &cgroup);
}

INLINE bool filter_passes_comm(struct task_struct *leader)
{
    struct comm comm = task_comm(leader);

    return !bpf_map_lookup_elem(&refused_comms, &comm);
}

/* For the current task. */
INLINE bool filter_passes(struct task_struct *leader, uint32_t pid, uint32_t tid)
{
    if (!filter_passes_numbers(pid, tid))
        return false;
    if (settings.filter_cgroup && bpf_current_task_under_cgroup(&target_cgroup, 0) != 1)
        return false;
    if (settings.filter_container && !filter_passes_container(current_cgroup_hash(control.phase)))
        return false;
    return !settings.filter_comm || filter_passes_comm(leader);
}

__attribute__((noinline)) int is_under_target_cgroup(uint64_t address)
{
    struct cgroup *cgroup = (struct cgroup *)address;

#pragma clang loop unroll(disable)
    for (int depth = 0; depth < 4 * CGROUP_MAX_DEPTH && cgroup; depth++) {
        if (BPF_CORE_READ(cgroup, kn, id) == target_cgroup_id)
            return true;
        cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
    }
    return false;
}

/* For any task, and slower. */
INLINE bool filter_passes_task(struct task_struct *task, uint32_t pid, uint32_t tid)
{
    if (!filter_passes_numbers(pid, tid))
        return false;
    if (settings.filter_cgroup &&
        !is_under_target_cgroup((uint64_t)BPF_CORE_READ(task, cgroups, dfl_cgrp)))
        return false;
    if (settings.filter_container &&
        !filter_passes_container(cgroup_hash(task_cgroup(task), control.phase)))
        return false;
    return !settings.filter_comm || filter_passes_comm(READ(task, group_leader));
}

/* Runs in the parent, before the child's first instruction. */
INLINE void filter_inherit(struct task_struct *child)
{
    uint32_t child_tid = task_tid_in_our_namespace(child);

    if (!child_tid)
        return;
    if (settings.filter_tids)
        bitmap_assign(&target_tids, child_tid, false);
    if (settings.filter_pids && BPF_CORE_READ(child, group_leader) == child) {
        struct task_struct *parent = current_task();
        uint32_t parent_pid = task_tid(READ(parent, group_leader));

        bitmap_assign(&target_pids, child_tid, bitmap_has(&target_pids, parent_pid));
    }
}
