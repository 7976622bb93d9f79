/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Takes a sample without this CPU's working memory, which a preempted run is using: all of it is
 * written straight into the ring buffer, and userspace walks the stack. */
#pragma once

#include "sampler/take.h"

/* The verifier follows each size on its own, as the constant that it needs. */
INLINE uint64_t aside_room(uint64_t start, uint64_t end)
{
    uint64_t span = end - (start & -(uint64_t)ARCH_PAGE_BYTES);
    uint64_t room = COPY_MAX_PAGES * ARCH_PAGE_BYTES;

#define TRY_ROOM(needed, size)                                                                     \
    if ((needed) <= (size)) {                                                                      \
        room = (size);                                                                             \
        OPAQUE(room);                                                                              \
        return room;                                                                               \
    }
    TRY_ROOM(end - start, COPY_TINY_BYTES)
    TRY_ROOM(end - start, COPY_SMALL_BYTES)
    TRY_ROOM(end - start, ARCH_PAGE_BYTES)
    TRY_ROOM(span, 3 * ARCH_PAGE_BYTES)
    TRY_ROOM(span, COPY_MODEST_PAGES * ARCH_PAGE_BYTES)
#undef TRY_ROOM
    return room;
}

/* A cgroup's path cannot be sent from here. */
__attribute__((noinline)) uint64_t aside_cgroup(void)
{
    uint64_t hash = current_cgroup_hash(control.phase);

    return settings.filter_container || ring_has_sent(hash) ? hash : 0;
}

/* The current task's PID and TID, in the high and the low half; or 0 if it is not to be sampled. */
__attribute__((noinline)) uint64_t aside_identify(void)
{
    struct task_struct *task = current_task();
    struct task_struct *leader = READ(task, group_leader);
    uint32_t pid = task_tid(leader);
    uint32_t tid = task_tid(task);

    return pid && filter_passes(leader, pid, tid) ? (uint64_t)pid << 32 | tid : 0;
}

struct sample_values {
    uint64_t weight;
    uint64_t detail;
    uint64_t objects;
    uint64_t key;
};

/* `numbers` are from aside_identify. Returns whether it fitted.
 */
INLINE bool aside_send(const struct arch_registers *registers, uint64_t numbers, uint32_t source,
                       struct sample_values values)
{
    struct task_struct *task = current_task();
    struct task_struct *leader = READ(task, group_leader);
    struct mm_struct *mm = READ(task, mm);
    uint64_t entry_sp = READ(mm, start_stack);
    /* A caller in Go has a word below the stack pointer, unless a call has pushed one more. */
    uint64_t sp = arch_sp(registers) - (ARCH_CALL_PUSHES_BYTES ? 0 : ARCH_RED_ZONE_BYTES);
    uint64_t top = stack_top(arch_sp(registers), entry_sp, arch_go_g(registers));
    uint64_t cgroup = aside_cgroup();
    uint64_t base = sp & -(uint64_t)ARCH_PAGE_BYTES;
    uint32_t reaches_top = top && top - base <= COPY_MAX_PAGES * ARCH_PAGE_BYTES;
    uint64_t end = reaches_top ? top : base + COPY_MODEST_PAGES * ARCH_PAGE_BYTES;

    if (bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > settings.ring_bytes / 4 * 3)
        return false;

    uint64_t room = aside_room(sp, end);
    struct copy_record *record = bpf_ringbuf_reserve(&ring, COPY_RECORD_BYTES(room), 0);

    if (!record)
        return false;

    struct stack_copy *copy = (struct stack_copy *)(record + 1);
    struct sample *sample = &record->sample;

    record->type = RECORD_COPY;
    record->unmap_count = mm_unmap_count(mm);
    __builtin_memset(sample, 0, sizeof(*sample));
    sample->pid = numbers >> 32;
    sample->tid = (uint32_t)numbers;
    sample->source = (uint8_t)source;
    sample->weight = values.weight;
    sample->detail = values.detail;
    sample->objects = values.objects;
    sample->key = values.key;
    if (settings.has_timeline)
        sample->cpu = bpf_get_smp_processor_id();
    sample->count = 1;
    sample->time_ns = bpf_ktime_get_ns();
    sample->image = task_image(task, leader);
    sample->user_leaf = arch_ip(registers);
    sample->cgroup = cgroup;
    sample->stack_end = STACK_WHOLE;
    *(struct comm *)sample->comm = task_comm(leader);
    *(struct comm *)sample->thread_comm = task_comm(task);
    walk_state_begin(&copy->state, copy->sampled, registers);
    copy->walker.has_begun = false;
    copy->entry_sp = entry_sp;
    copy->code = 0;
    copy->gap = (struct stack_gap){0};
    if (!copy_fill(copy, sp, end, reaches_top, room))
        copy->present_pages = 0;
    copy_submit(record, reaches_top, false, room);
    return true;
}
