/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Opens the first span of a thread that is new, or that was there before sampling began. */
#pragma once

#include "sampler/kernel_stack.h"
#include "sampler/off_cpu_spans.h"

/* The CPUs on which a wait must begin. */
SHARED_ARRAY(target_cpus, uint64_t);

/* The iterator can be interrupted, so it shares no working memory with the other programs. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct found_thread);
} found_threads SEC(".maps");

INLINE uint32_t task_state_bits(struct task_struct *task)
{
    if (bpf_core_field_exists(task->__state))
        return READ(task, __state);
    return (uint32_t)BPF_CORE_READ((struct task_struct___old *)task, state);
}

INLINE uint32_t task_cpu(struct task_struct *task)
{
    if (bpf_core_field_exists(task->thread_info.cpu))
        return BPF_CORE_READ(task, thread_info.cpu);
    return BPF_CORE_READ((struct task_struct___old *)task, cpu);
}

/* The field's width differs between kernels, and one for a single CPU lacks it. */
INLINE bool task_is_on_cpu(struct task_struct *task)
{
    return bpf_core_field_exists(task->on_cpu) && BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu);
}

/* A kernel thread with nothing to do is uninterruptible too, but adds nothing to the load. */
INLINE uint16_t waiting_state(uint32_t bits)
{
    if (!bits)
        return THREAD_RUNNABLE;
    return bits & TASK_UNINTERRUPTIBLE && !(bits & TASK_NOLOAD) ? THREAD_UNINTERRUPTIBLE
                                                                : THREAD_SLEEPING;
}

INLINE bool is_target_cpu(uint32_t cpu)
{
    return !off_cpu_settings.filter_cpus || bitmap_has(&target_cpus, cpu);
}

/* As identify_task, for any task. */
INLINE bool identify_other_task(struct task_struct *task, struct sample *sample, uint32_t phase)
{
    struct task_struct *leader = READ(task, group_leader);

    sample->pid = task_tid(leader);
    sample->tid = task_tid(task);
    if (!sample->pid || sample->pid == off_cpu_settings.own_pid ||
        !filter_passes_task(task, sample->pid, sample->tid))
        return false;
    sample->image = task_image(task, leader);
    *(struct comm *)sample->comm = task_comm(leader);
    *(struct comm *)sample->thread_comm = task_comm(task);
    sample->cgroup = cgroup_hash(task_cgroup(task), phase);
    sample->source = SOURCE_OFF_CPU;
    sample->stack_end = STACK_NOT_TAKEN;
    return true;
}

/* Runs in the parent. The new thread has no stack yet. */
SEC("?tp_btf/sched_wakeup_new")
int on_new_thread(uint64_t *arguments)
{
    struct task_struct *task = (struct task_struct *)arguments[0];
    uint32_t phase = control.phase;
    struct thread_span span = {.state = THREAD_RUNNABLE, .epoch = PHASE_EPOCH(phase)};
    uint64_t thread = (uint64_t)task;

    if (!off_cpu_control.resumed_ns || !identify_other_task(task, &span.sample, phase) ||
        !is_target_cpu(task_cpu(task)))
        return 0;
    if (span.sample.cgroup && !send_cgroup_path(span.sample.cgroup, phase))
        span.sample.cgroup = 0;
    span.sample.key = source_key(&span.sample);
    span.since_ns = instant_now().now_ns;
    if (bpf_map_update_elem(&thread_spans, &thread, &span, BPF_ANY))
        __sync_fetch_and_add(&off_cpu_control.waits_without_room, 1);
    return 0;
}

/* Writes the name of the cgroup at `address`. Returns whether it fitted. */
__attribute__((noinline)) int note_cgroup_name(uint64_t address)
{
    struct found_thread *found = array_at(&found_threads, 0);
    struct cgroup *cgroup = (struct cgroup *)address;
    uint64_t offset = found ? found->cgroup_bytes : CGROUP_PATH_MAX_BYTES;

    OPAQUE(offset);
    if (!found || offset >= CGROUP_PATH_MAX_BYTES)
        return false;

    long size = bpf_probe_read_kernel_str(found->cgroup_names + offset, CGROUP_NAME_MAX_BYTES,
                                          BPF_CORE_READ(cgroup, kn, name));

    if (size <= 1 || offset + (uint64_t)size >= CGROUP_PATH_MAX_BYTES)
        return false;
    found->cgroup_bytes += (uint32_t)size;
    return true;
}

INLINE void note_cgroup(struct found_thread *found, struct cgroup *cgroup)
{
    found->cgroup_bytes = 0;
    if (!cgroup)
        return;

    int levels = READ(cgroup, level);

    cgroup = BPF_CORE_READ(cgroup, self.cgroup);
#pragma clang loop unroll(disable)
    for (int depth = 0; depth < CGROUP_MAX_DEPTH && levels; depth++, levels--) {
        if (!note_cgroup_name((uint64_t)cgroup))
            break;
        cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
    }

    uint64_t len = found->cgroup_bytes;

    OPAQUE(len);
    if (len >= CGROUP_PATH_MAX_BYTES)
        return;
    found->cgroup_names[len] = 0;
    found->cgroup_names[len + 1] = (char)!levels;
    found->cgroup_bytes += 2;
}

INLINE void note_user_registers(struct found_thread *found, struct task_struct *task)
{
    struct mm_struct *mm = task_user_memory(task);
    struct arch_registers registers;

    found->ip = 0;
    if (!mm || !task_read_user_registers(task, &registers))
        return;
    found->ip = arch_ip(&registers);
    arch_number_registers(found->registers, &registers);
    found->entry_sp = READ(mm, start_stack);
    found->thread_pointer = READ(task, ARCH_TASK_THREAD_POINTER);
    found->unmap_count = mm_unmap_count(mm);
    if (arch_in_foreign_abi(&registers))
        found->span.sample.stack_end = TRUNCATED_FOREIGN_ABI;
}

/* Returns whether the span was added. Otherwise the switches have met the thread, or the map is
 * full, which the thread's next switch will count. */
INLINE bool add_found_span(struct found_thread *found, struct task_struct *task)
{
    uint64_t switches = task->nvcsw + task->nivcsw;

    found->span.state =
        task_is_on_cpu(task) ? THREAD_RUNNING : waiting_state(task_state_bits(task));
    found->span.is_held = found->span.state != THREAD_RUNNING;
    found->span.cpu_ns = task->se.sum_exec_runtime;
    if (bpf_map_update_elem(&thread_spans, &found->thread, &found->span, BPF_NOEXIST))
        return false;
    READS_IN_ORDER();

    /* The thread may have got a CPU just before it had a span to end. */
    struct thread_span *span = span_of(found->thread);

    if (span && task_is_on_cpu(task) && switches == task->nvcsw + task->nivcsw)
        span->state = THREAD_RUNNING;
    if (task_state_bits(task) & TASK_DEAD)
        bpf_map_delete_elem(&thread_spans, &found->thread);
    return true;
}

/* Returns whether the thread's stack is to be taken again, for its runtime's frames. */
INLINE bool reopen_span(struct found_thread *found, struct task_struct *task)
{
    struct thread_span *span = span_of(found->thread);

    if (!span || !runtime_hints.by_pid[found->span.sample.pid % RUNTIME_HINT_SLOTS])
        return false;
    found->span.since_ns = span->since_ns;
    READS_IN_ORDER();
    if (span->is_final || span->lacks_stack || span->state == THREAD_RUNNING ||
        task_is_on_cpu(task))
        return false;
    found->span.is_held = span->is_final = true;
    /* This makes the span userspace's. Unlike `is_held`, it does no harm to a newer span. */
    span->epoch = PHASE_EPOCH(control.phase) - 1;
    return true;
}

/* Returns whether the thread is in a long wait that sampling gave no stack. That wait spans the
 * cut, so it is userspace's already. */
INLINE bool claim_stackless_span(struct found_thread *found, struct task_struct *task)
{
    struct thread_span *span = span_of(found->thread);

    if (!span)
        return false;
    found->span.since_ns = span->since_ns;
    READS_IN_ORDER();
    if (!span_awaits_stack(span, off_cpu_control.cut_ns) || task_is_on_cpu(task))
        return false;
    span->fetched_ns = found->span.since_ns;
    found->span.is_held = true;
    return true;
}

SEC("?iter/task")
int find_threads(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    struct found_thread *found = array_at(&found_threads, 0);
    uint32_t phase = control.phase;

    if (!task || !found)
        return 0;
    found->thread = (uint64_t)task;
    found->span =
        (struct thread_span){.since_ns = off_cpu_control.resumed_ns, .epoch = PHASE_EPOCH(phase)};
    if (task_state_bits(task) & TASK_DEAD || !is_target_cpu(task_cpu(task)) ||
        !identify_other_task(task, &found->span.sample, phase))
        return 0;
    if (settings.samples_waits && off_cpu_control.search == SEARCH_STACKLESS) {
        if (!claim_stackless_span(found, task))
            return 0;
    } else if (off_cpu_control.search == SEARCH_RUNTIMES) {
        if (!reopen_span(found, task))
            return 0;
    } else if (!add_found_span(found, task)) {
        if (span_of(found->thread))
            return 0;
        found->thread = 0;
    }

    long bytes = bpf_get_task_stack(task, found->kernel, sizeof(found->kernel), 0);

    found->kernel_len =
        bytes > 0
            ? (uint32_t)kernel_stack_mark_cut(found->kernel, (uint64_t)bytes / sizeof(uint64_t), 0)
            : 0;
    note_user_registers(found, task);
    note_cgroup(found, task_cgroup(task));
    bpf_seq_write(context->meta->seq, found, sizeof(*found));
    return 0;
}
