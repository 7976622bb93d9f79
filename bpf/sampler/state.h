/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What every part of the sampler shares: its settings, its ring buffer and its "seen" set. */
#pragma once

#include "kernel_types.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "abi/control.h"

/* Keeps the compiler from replacing a bounds check with one that the verifier cannot follow. */
#define OPAQUE(variable) asm volatile("" : "+r"(variable))

#define READS_IN_ORDER() asm volatile("" ::: "memory")

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* An array that the collector sizes, and reads or writes through memory. */
#define SHARED_ARRAY(name, value_type)                                                             \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_ARRAY);                                                          \
        __uint(map_flags, BPF_F_MMAPABLE);                                                         \
        __uint(max_entries, 1);                                                                    \
        __type(key, uint32_t);                                                                     \
        __type(value, value_type);                                                                 \
    } name SEC(".maps")

/* Working memory, too large for the 512-byte BPF stack. No two runs use it at once on one CPU:
 * the kernel sees to that, or else the program does. */
#define PER_CPU_VALUE(name, value_type)                                                            \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);                                                   \
        __uint(max_entries, 1);                                                                    \
        __type(key, uint32_t);                                                                     \
        __type(value, value_type);                                                                 \
    } name SEC(".maps")

const volatile struct sampler_settings settings = {};

/* The walkers' copies share all variables, so only a header that they include too may define one.
 */
volatile struct sampler_control control = {};

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 20);
} ring SEC(".maps");

/* Hashes of what the collector has been sent. Each has one slot: a collision costs a resend. */
SHARED_ARRAY(seen, uint64_t);

INLINE void *array_at(void *array, uint32_t index)
{
    return bpf_map_lookup_elem(array, &index);
}

INLINE uint64_t hash_mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

/* A wake-up costs far more than a sample, so records wait until the ring starts to fill. */
INLINE uint64_t ring_wake_flag(bool is_urgent)
{
    if (is_urgent || bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) >= settings.ring_bytes / 4)
        return BPF_RB_FORCE_WAKEUP;
    return BPF_RB_NO_WAKEUP;
}

INLINE bool ring_has_sent(uint64_t hash)
{
    const uint64_t *slot = array_at(&seen, hash & (settings.seen_slots - 1));

    return slot && *slot == hash;
}

/* Returns whether the collector has, or will get, the record with this hash. */
INLINE bool ring_send_once(uint64_t hash, void *record, uint64_t size, bool is_urgent)
{
    uint64_t *slot = array_at(&seen, hash & (settings.seen_slots - 1));

    if (!slot)
        return false;
    if (*slot == hash)
        return true;
    if (bpf_ringbuf_output(&ring, record, size, ring_wake_flag(is_urgent)))
        return false;
    *slot = hash;
    return true;
}
