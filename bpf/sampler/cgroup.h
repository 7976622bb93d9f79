/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The cgroup of the current task. The path is read here, and not from /proc, because there it is
 * relative to the reader's cgroup namespace, and by then the task may have moved or ended. */
#pragma once

#include "sampler/task.h"

#define CGROUP_NAME_MAX_BYTES 256

struct cgroup_path {
    struct chain_record record;
    char names[CGROUP_PATH_MAX_BYTES + CGROUP_NAME_MAX_BYTES];
};

PER_CPU_VALUE(cgroup_paths, struct cgroup_path);

#define RETURN_UNLESS_ROOT(set, controller)                                                        \
    if (bpf_core_enum_value_exists(enum cgroup_subsys_id, controller)) {                           \
        struct cgroup *found_ =                                                                    \
            controller_cgroup(set, bpf_core_enum_value(enum cgroup_subsys_id, controller));        \
        if (READ(found_, level))                                                                   \
            return found_;                                                                         \
    }

INLINE struct cgroup *controller_cgroup(struct css_set *set, uint64_t controller)
{
    struct cgroup_subsys_state **states = set->subsys;
    struct cgroup_subsys_state *state;

    if (HAS_TYPED_TASK)
        state = states[controller];
    else
        bpf_probe_read_kernel(&state, sizeof(void *), states + controller);
    return READ(state, cgroup);
}

/* The v2 cgroup, or where that is the root, a v1 controller's. NULL where all are roots. */
INLINE struct cgroup *task_cgroup(struct task_struct *task)
{
    if (!bpf_core_field_exists(task->cgroups))
        return 0;

    struct css_set *set = READ(task, cgroups);
    struct cgroup *unified = READ(set, dfl_cgrp);

    if (READ(unified, level))
        return unified;
    RETURN_UNLESS_ROOT(set, pids_cgrp_id)
    RETURN_UNLESS_ROOT(set, memory_cgrp_id)
    RETURN_UNLESS_ROOT(set, cpu_cgrp_id)
    return 0;
}

/* Like a chain's hash, it changes with the epoch. A hierarchy never gives out an ID twice. */
INLINE uint64_t cgroup_hash(struct cgroup *cgroup, uint32_t phase)
{
    if (!cgroup)
        return 0;

    struct kernfs_node *node = READ(cgroup, kn);
    struct cgroup_root *root = READ(cgroup, root);
    uint64_t seed = hash_mix(2, (uint64_t)READ(root, hierarchy_id) << 32 | PHASE_EPOCH(phase));

    return hash_mix(seed, READ(node, id)) | 1ULL << 63;
}

/* One function behind the next two, so that its many branches and pointers are verified once. */
__attribute__((noinline)) uint64_t look_up_cgroup(uint32_t phase, uint64_t known_hash)
{
    struct cgroup *cgroup = task_cgroup(current_task());
    uint64_t hash = cgroup_hash(cgroup, phase);

    if (!known_hash)
        return hash;
    return cgroup && hash == known_hash ? (uint64_t)BPF_CORE_READ(cgroup, self.cgroup) : 0;
}

INLINE uint64_t current_cgroup_hash(uint32_t phase)
{
    return look_up_cgroup(phase, 0);
}

/* As a plain number. NULL where another CPU has moved the task since `hash` was taken. */
INLINE struct cgroup *current_cgroup(uint64_t hash, uint32_t phase)
{
    return (struct cgroup *)look_up_cgroup(phase, hash);
}

/* Writes the name of the cgroup at `address`. Returns the offset after it. */
__attribute__((noinline)) int append_cgroup_name(uint64_t address, uint64_t offset)
{
    struct cgroup_path *path = array_at(&cgroup_paths, 0);
    struct cgroup *cgroup = (struct cgroup *)address;

    if (!path || offset >= CGROUP_PATH_MAX_BYTES)
        return -1;

    long size = bpf_probe_read_kernel_str(path->names + offset, CGROUP_NAME_MAX_BYTES,
                                          BPF_CORE_READ(cgroup, kn, name));

    return size > 1 && offset + (uint64_t)size < CGROUP_PATH_MAX_BYTES ? (int)offset + (int)size
                                                                       : -1;
}

/* Returns whether the collector has, or will get, the path that `hash` stands for. */
__attribute__((noinline)) int send_cgroup_path(uint64_t hash, uint32_t phase)
{
    struct cgroup_path *path = array_at(&cgroup_paths, 0);
    uint64_t *slot = array_at(&seen, hash & (settings.seen_slots - 1));

    if (!path || !slot)
        return false;
    if (*slot == hash)
        return true;

    struct cgroup *cgroup = current_cgroup(hash, phase);

    if (!cgroup)
        return false;

    int levels = BPF_CORE_READ(cgroup, level);
    uint64_t len = 0;

#pragma clang loop unroll(disable)
    for (int depth = 0; depth < CGROUP_MAX_DEPTH && levels; depth++, levels--) {
        int end = append_cgroup_name((uint64_t)cgroup, len);

        if (end < 0)
            break;
        len = (uint64_t)end;
        cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
    }
    OPAQUE(len);
    if (len >= CGROUP_PATH_MAX_BYTES)
        return false;
    path->names[len] = 0;
    path->names[len + 1] = (char)!levels;
    path->record = (struct chain_record){RECORD_CHAIN, PHASE_EPOCH(phase), hash};
    return ring_send_once(hash, path, sizeof(path->record) + ((len + 2 + 7) & ~7ULL), false);
}
