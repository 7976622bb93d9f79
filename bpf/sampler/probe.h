/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* A sample at each call of a function. */
#pragma once

#include "sampler/aside.h"
#include "sampler/gate.h"

#define MAP_IS_FULL 7 /* E2BIG */

const volatile struct probe_settings probe_settings = {};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, uint64_t);
    __type(value, uint8_t);
} probe_values SEC(".maps");

/* A negative number is rounded as its magnitude is. */
INLINE uint64_t round_value(uint64_t value)
{
    uint64_t sign = (uint64_t)((int64_t)value >> 63);
    uint64_t magnitude = (value ^ sign) - sign;
    uint64_t dropped = magnitude >> PROBE_ROUNDED_BITS;

    for (int shift = 1; shift < 64; shift *= 2)
        dropped |= dropped >> shift;
    return ((magnitude & ~dropped) ^ sign) - sign;
}

__attribute__((noinline)) uint64_t probe_label(uint32_t cpu, uint64_t value)
{
    struct probe_gate *gate = array_at(&probe_gates, cpu);
    uint64_t rounded = round_value(value);
    uint8_t present = 1;

    if (!gate || value < PROBE_SMALL_VALUES || rounded == value ||
        bpf_map_lookup_elem(&probe_values, &value))
        return value;
    if (!gate->has_all_values) {
        long failure = bpf_map_update_elem(&probe_values, &value, &present, 0);

        if (failure != -MAP_IS_FULL)
            return value;
        gate->has_all_values = true;
    }
    __sync_fetch_and_add(&gate->rounded_hits, 1);
    return rounded;
}

/* Our own calls, and our workers', would each cause more of them. */
__attribute__((noinline)) int is_profiler(uint32_t pid)
{
    struct task_struct *task = current_task();

    if (pid == probe_settings.profiler_pid)
        return true;
    if (settings.filter_pids || settings.filter_tids)
        return false;

    struct mm_struct *mm = READ(task, mm);
    struct file *program = READ(mm, exe_file);

    return (uint64_t)READ(program, f_inode) == control.profiler_inode;
}

INLINE uint64_t probe_argument(const struct arch_registers *registers)
{
    uint64_t value = 0;

    if (!probe_settings.argument || arch_in_foreign_abi(registers))
        return 0;

    const void *address =
        arch_argument(registers, probe_settings.argument - 1, probe_settings.has_go_abi, &value);

    if (address && probe_settings.is_in_kernel)
        bpf_probe_read_kernel(&value, sizeof(value), address);
    else if (address)
        bpf_probe_read_user(&value, sizeof(value), address);
    return value;
}

INLINE void take_hit(const struct arch_registers *registers, uint32_t cpu, uint64_t value)
{
    struct take take;

    if (!identify_task() || !sample_begin(&take, SOURCE_PROBE, value, 0) ||
        is_profiler(take.sample->pid))
        return;
    take.sample->detail = probe_label(cpu, value);
    take_stacks_at(&take, registers, true);
    __sync_fetch_and_add(&take.counter->taken, 1);
    if (take.sample->stack_end != STACK_NEEDS_TABLE)
        store_sample(take.draft, take.cpu, take.phase);
}

INLINE void take_hit_aside(const struct arch_registers *registers, uint32_t cpu, uint64_t value)
{
    struct sampler_counters *counter = array_at(&counters, cpu);
    uint64_t numbers = aside_identify();

    if (!counter || !numbers || is_profiler(numbers >> 32))
        return;
    __sync_fetch_and_add(&counter->taken, 1);
    if (probe_settings.is_in_kernel || arch_in_foreign_abi(registers) ||
        !aside_send(registers, numbers, SOURCE_PROBE,
                    (struct sample_values){.weight = value, .detail = probe_label(cpu, value)}))
        count_dropped(counter, SOURCE_PROBE, value, 0);
}

/* The same kind of program serves uprobes and kprobes. */
SEC("?kprobe")
int on_probe(const struct arch_registers *registers)
{
    uint32_t cpu = bpf_get_smp_processor_id();
    volatile struct probe_gate *gate = array_at(&probe_gates, cpu);

    if (!gate || !gate->is_open)
        return 0;
    divert(registers, &probe_walkers, SOURCE_PROBE);

    uint64_t value = probe_argument(registers);
    uint64_t run = gate_enter(gate);

    gate->hits++;
    if (LIKELY(run & GATE_CLAIM))
        take_hit(registers, cpu, value);
    else
        take_hit_aside(registers, cpu, value);
    gate_leave(gate, run);
    return 0; /* perf writes no sample of its own */
}
