/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Reads the kernel's tasks, in the cheapest way that the running kernel allows. */
#pragma once

#include "abi/sample.h"
#include "arch/arch.h"
#include "sampler/state.h"

#define KERNEL_HAS_HELPER(name) bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_##name)

/* From Linux 5.11 the verifier knows the current task's type, and a field is a plain load. */
#define HAS_TYPED_TASK KERNEL_HAS_HELPER(get_current_task_btf)

/* For pointers that lead from current_task(). Where the field is itself a pointer, the verifier may
 * search all of the kernel's types, for a millisecond; so rare paths use BPF_CORE_READ. */
#define READ(pointer, field)                                                                       \
    ({                                                                                             \
        __typeof__((pointer)->field) value_;                                                       \
        if (HAS_TYPED_TASK)                                                                        \
            value_ = (pointer)->field;                                                             \
        else                                                                                       \
            value_ = BPF_CORE_READ(pointer, field);                                                \
        value_;                                                                                    \
    })

struct comm {
    uint64_t words[COMM_BYTES / sizeof(uint64_t)];
};

INLINE struct task_struct *current_task(void)
{
    if (HAS_TYPED_TASK)
        return bpf_get_current_task_btf();
    return (struct task_struct *)bpf_get_current_task();
}

/* The layout of struct upid, which has not changed since before BTF. */
struct pid_number {
    uint32_t number;
    uint32_t padding;
    uint64_t namespace_address;
};

/* Zeros where the read fails. */
INLINE struct pid_number pid_at_level(const struct pid *pid, uint32_t level)
{
    struct pid_number found;

    bpf_probe_read_kernel(&found, sizeof(found),
                          (const char *)pid->numbers + level * sizeof(found));
    return found;
}

/* The number that `pid` has in the profiler's PID namespace, or 0 outside it. */
INLINE uint32_t pid_in_our_namespace(const struct pid *pid, uint32_t pid_level)
{
    if (pid_level < control.namespace_level)
        return 0;

    struct pid_number found = pid_at_level(pid, control.namespace_level);

    return found.namespace_address == control.namespace_address ? found.number : 0;
}

INLINE uint32_t task_tid_in_our_namespace(struct task_struct *task)
{
    struct pid *pid = BPF_CORE_READ(task, thread_pid);

    return pid_in_our_namespace(pid, BPF_CORE_READ(pid, level));
}

INLINE uint32_t task_tid(struct task_struct *task)
{
    return control.namespace_level ? task_tid_in_our_namespace(task) : (uint32_t)READ(task, pid);
}

/* The kernel pads the name with zeros. */
INLINE struct comm task_comm(struct task_struct *task)
{
    struct comm comm;

    if (HAS_TYPED_TASK)
        __builtin_memcpy(&comm, __builtin_assume_aligned(task->comm, 8), sizeof(comm));
    else
        bpf_core_read(&comm, sizeof(comm), &task->comm);
    return comm;
}

INLINE uint64_t image_of(uint64_t start_time, uint64_t exec_count)
{
    return hash_mix(start_time, exec_count) | 1;
}

INLINE uint64_t task_image(struct task_struct *task, struct task_struct *leader)
{
    return image_of(READ(leader, start_time), READ(task, self_exec_id));
}

/* NULL for a kernel thread, for a task that is exiting, and in the part of exec where the saved
 * registers are the old program's but the memory is already the new one's. */
INLINE struct mm_struct *task_user_memory(struct task_struct *task)
{
    struct mm_struct *mm = READ(task, mm);

    return !mm || READ(task, flags) & PF_KTHREAD || !READ(mm, start_code) ? 0 : mm;
}

/* The registers with which the current task entered the kernel. */
INLINE bool task_read_user_registers(struct task_struct *task, struct arch_registers *out)
{
    const void *saved;

    if (KERNEL_HAS_HELPER(task_pt_regs))
        saved = (const void *)bpf_task_pt_regs(task);
    else
        saved = ARCH_SAVED_USER_REGISTERS(READ(task, stack), settings.page_bytes);
    return !bpf_probe_read_kernel(out, sizeof(*out), saved);
}
