/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Hears from the sampler that runs inside a process. A process can call a hook with any arguments,
 * and so lie about its own heap, but about no other's. */
#pragma once

#include "abi/heap_hooks.h"
#include "sampler/heap_probes.h"

WALKER_PROGRAMS(on_heap_hook_walkers);

struct hook_thread {
    uint64_t last_call;
    uint64_t resized_address; /* of the block that a realloc has taken, or 0 */
    struct heap_block resized;
};

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct hook_thread);
} hook_threads SEC(".maps");

INLINE struct hook_thread *hook_thread(void)
{
    uint32_t tid = (uint32_t)bpf_get_current_pid_tgid();

    return bpf_map_lookup_elem(&hook_threads, &tid);
}

__attribute__((noinline)) int hook_is_repeated(uint64_t numbered_kind)
{
    uint32_t tid = (uint32_t)bpf_get_current_pid_tgid();
    struct hook_thread fresh = {.last_call = hash_mix(heap_current_image(), numbered_kind)};
    struct hook_thread *thread = hook_thread();

    if (!thread) {
        bpf_map_update_elem(&hook_threads, &tid, &fresh, BPF_ANY);
        return false;
    }
    if (thread->last_call == fresh.last_call)
        return true;
    thread->last_call = fresh.last_call;
    return false;
}

__attribute__((noinline)) int hook_resize(uint32_t kind, uint64_t address)
{
    struct hook_thread *thread = hook_thread();
    struct heap_block block = {0};

    if (kind == HOOK_MAYBE_FREE) {
        uint64_t taken = heap_take_block(address, &block) ? address : 0;

        if (thread) {
            thread->resized_address = taken;
            thread->resized = block;
        }
    } else if (thread && address && thread->resized_address == address) {
        thread->resized_address = 0;
        heap_put_back(address, &thread->resized);
    }
    return 0;
}

INLINE uint64_t hook_argument(const struct arch_registers *registers, uint32_t index)
{
    uint64_t value = 0;

    arch_argument(registers, index, false, &value);
    return value;
}

INLINE uint32_t hook_kind(const struct arch_registers *registers)
{
    return hook_argument(registers, HEAP_HOOK_KIND_ARGUMENT) & ((1u << HEAP_HOOK_KIND_BITS) - 1);
}

SEC("?kprobe")
int on_heap_hook(const struct arch_registers *registers)
{
    uint64_t numbered_kind = hook_argument(registers, HEAP_HOOK_KIND_ARGUMENT);
    uint32_t kind = hook_kind(registers);
    bool takes_stack = kind == HOOK_ALLOC || kind == HOOK_MAP;

    if (takes_stack)
        divert(registers, &on_heap_hook_walkers, SOURCE_HEAP);
    if (hook_is_repeated(numbered_kind))
        return 0;

    uint64_t address = hook_argument(registers, 0), size = hook_argument(registers, 1);
    uint64_t weight = kind == HOOK_ALLOC ? hook_argument(registers, 2) : size;

    /* A weight is less than the size and the rate together. */
    if (size >= HEAP_MAX_WEIGHT || weight < size || weight - size > HEAP_HOOK_MAX_RATE + 1)
        return 0;
    /* An allocator that is linked into the program is probed, and this call is its own. */
    if (takes_stack && alloc_outer_call(arch_sp(registers)))
        return 0;
    if (takes_stack) {
        uint64_t site =
            heap_count_alloc((void *)registers, registers, 1 | HEAP_AT_EDGE, size, weight);

        /* Read again: the walk leaves no room on the stack to keep them. */
        address = hook_argument(registers, 0);
        size = hook_argument(registers, 1);
        if (hook_kind(registers) == HOOK_ALLOC)
            heap_hold_block(address, site, size, hook_argument(registers, 2));
        else
            heap_record_range(HEAP_RANGE_MAP, address, size, site);
    } else if (kind == HOOK_FREE) {
        heap_record_free(address);
    } else if (kind == HOOK_MAYBE_FREE || kind == HOOK_UNDO_FREE) {
        hook_resize(kind, address);
    } else if (kind == HOOK_UNMAP) {
        heap_record_range(HEAP_RANGE_UNMAP, address, size, 0);
    } else if (kind == HOOK_LIFT || kind == HOOK_PLACE) {
        heap_record_range(kind == HOOK_LIFT ? HEAP_RANGE_LIFT : HEAP_RANGE_PLACE, address, size, 0);
    }
    return 0;
}
