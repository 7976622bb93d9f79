/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Records allocations, for the programs that hear of them.
 *
 * A program NAME that takes stacks declares WALKER_PROGRAMS(NAME_walkers), and calls
 * divert(context, &NAME_walkers, SOURCE_HEAP) before it changes anything: it may then run again
 * from its start, in the copy of the sampler that has the process's walker. */
#pragma once

#include "sampler/aside.h"
#include "sampler/gate.h"
#include "sampler/heap_blocks.h"

/* For a program that hears of every allocation. Returns the bytes that the block stands for, or
 * HEAP_NOT_SAMPLED. */
__attribute__((noinline)) uint64_t heap_draw(uint64_t size)
{
    uint64_t chance = heap_chance(size, heap_settings.rate);

    if (chance >= HEAP_CERTAIN)
        return size;
    return heap_weigh(size, chance, bpf_get_prandom_u32(), bpf_get_prandom_u32());
}

/* A stack that userspace finishes has no hash yet, so it is a site of its own. */
__attribute__((noinline)) uint64_t heap_unique_site(void)
{
    uint64_t site = hash_mix(bpf_ktime_get_ns(), heap_control.serial++);

    return hash_mix(site, bpf_get_current_pid_tgid()) | 1ULL << 63;
}

INLINE uint64_t heap_take_stack(void *context, const struct arch_registers *registers,
                                struct sample_values values)
{
    struct take take;

    if (!identify_task() || !sample_begin(&take, SOURCE_HEAP, values.weight, values.detail))
        return 0;
    take.sample->objects = values.objects;
    take.sample->key = heap_unique_site();
    take_user_stack(&take, context, start_at_registers(&take, registers));
    __sync_fetch_and_add(&take.counter->taken, 1);
    if (take.sample->stack_end != STACK_NEEDS_TABLE)
        store_sample(take.draft, take.cpu, take.phase);
    return take.sample->key;
}

INLINE uint64_t heap_take_stack_aside(const struct arch_registers *registers,
                                      struct sample_values values)
{
    struct sampler_counters *counter = array_at(&counters, bpf_get_smp_processor_id());
    uint64_t numbers = aside_identify();

    if (!counter || !numbers)
        return 0;
    values.key = heap_unique_site();
    __sync_fetch_and_add(&counter->taken, 1);
    if (arch_in_foreign_abi(registers) || !aside_send(registers, numbers, SOURCE_HEAP, values))
        count_dropped(counter, SOURCE_HEAP, values.weight, values.objects);
    return values.key;
}

/* Counts an allocation under the stack that starts at the user's `registers`, which need not be
 * the program's `context`. `start` is a number of frames to hide, perhaps with HEAP_AT_EDGE.
 * Returns the site, or 0 if the task is no target or sampling is paused. */
INLINE uint64_t heap_count_alloc(void *context, const struct arch_registers *registers,
                                 uint32_t start, uint64_t size, uint64_t weight)
{
    volatile struct probe_gate *gate = array_at(&probe_gates, bpf_get_smp_processor_id());

    if (!gate || !gate->is_open || weight >= HEAP_MAX_WEIGHT)
        return 0;

    struct sample_values values = {weight, start, heap_objects(size, weight), 0};
    uint64_t run = gate_enter(gate);
    uint64_t site = run & GATE_CLAIM ? heap_take_stack(context, registers, values)
                                     : heap_take_stack_aside(registers, values);

    gate_leave(gate, run);
    return site;
}

/* Holds a block whose allocation heap_count_alloc has counted. */
INLINE void heap_hold_block(uint64_t address, uint64_t site, uint64_t size, uint64_t weight)
{
    if (site)
        heap_hold(address, site, weight, heap_objects(size, weight));
    else
        heap_record_free(address);
}

/* A sampled block has been allocated. `weight` is the bytes that it stands for. This inlines a lot,
 * so a program should call it, or heap_count_alloc, in one place. */
INLINE void heap_record_alloc(void *context, const struct arch_registers *registers, uint32_t start,
                              uint64_t address, uint64_t size, uint64_t weight)
{
    heap_hold_block(address, heap_count_alloc(context, registers, start, size, weight), size,
                    weight);
}

/* Tells the collector of a change to anonymous memory; see enum heap_range_change. A range is not
 * sampled. For HEAP_RANGE_MAP, `site` comes from heap_count_alloc with `bytes` as size and weight.
 * Unmap and lift before the system call, and map and place after it. Where mremap has failed, place
 * the range where it was. A range that is not known is passed over, so every munmap and mremap may
 * be told. */
__attribute__((noinline)) int heap_record_range(uint32_t change, uint64_t start, uint64_t bytes,
                                                uint64_t site)
{
    struct heap_range_record record = {RECORD_HEAP_RANGE,
                                       change,
                                       heap_current_image(),
                                       start,
                                       bytes,
                                       site,
                                       (uint32_t)bpf_get_current_pid_tgid()};
    bool is_new = change == HEAP_RANGE_MAP && site;
    struct heap_image *image =
        is_new ? heap_need_image(record.image) : bpf_map_lookup_elem(&heap_images, &record.image);

    if (is_new && !image)
        heap_count_untracked(bytes);
    if (!image || !(is_new || image->has_ranges))
        return 0;
    image->has_ranges = true;
    if (bpf_ringbuf_output(&ring, &record, sizeof(record), ring_wake_flag(false))) {
        __sync_fetch_and_add(&image->lost_range_records, 1);
        if (is_new)
            heap_count_untracked(bytes);
    }
    return 0;
}

SEC("?raw_tp/sched_process_exit")
int on_heap_exit(void *context __attribute__((unused)))
{
    if (!BPF_CORE_READ(current_task(), signal, live.counter))
        heap_end_image(heap_current_image(), HEAP_IMAGE_EXITED);
    return 0;
}

SEC("?raw_tp/sched_process_exec")
int on_heap_exec(void *context __attribute__((unused)))
{
    struct task_struct *task = current_task();

    heap_end_image(image_of(READ(task, start_time), READ(task, self_exec_id) - 1),
                   HEAP_IMAGE_REPLACED);
    return 0;
}
