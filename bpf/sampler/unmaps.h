/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* A number that changes between two uses of one address for different code. */
#pragma once

#include "sampler/task.h"

#if ARCH_COUNTS_UNMAPS

INLINE uint64_t mm_unmap_count(struct mm_struct *mm)
{
    return (uint64_t)READ(mm, ARCH_MM_UNMAP_COUNT);
}

#define needs_mapping_counts() false
#define count_new_mapping()

#else

#define MAPPING_COUNT_SLOTS 4096

/* How often the kernel has looked for room in an address space. Those that share a slot only cause
 * each other more counts. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, MAPPING_COUNT_SLOTS);
    __type(key, uint32_t);
    __type(value, uint64_t);
} mapping_counts SEC(".maps");

INLINE uint64_t *mapping_count_of(struct mm_struct *mm)
{
    uint64_t address;

    /* The verifier allows no arithmetic on a pointer whose type it knows, but on a copy. */
    bpf_probe_read_kernel(&address, sizeof(address), &mm);
    return array_at(&mapping_counts, hash_mix(0, address) % MAPPING_COUNT_SLOTS);
}

INLINE void count_new_mapping(void)
{
    uint64_t *count = mapping_count_of(READ(current_task(), mm));

    if (count)
        __sync_fetch_and_add(count, 1);
}

/* From Linux 6.4, the kernel counts the changes to an address space for its own locks. */
INLINE bool needs_mapping_counts(void)
{
    return !bpf_core_field_exists(((struct mm_struct___sequenced *)0)->mm_lock_seq.sequence) &&
           !bpf_core_field_exists(((struct mm_struct___counted *)0)->mm_lock_seq);
}

INLINE uint64_t mm_unmap_count(struct mm_struct *mm)
{
    struct mm_struct___counted *counted = (struct mm_struct___counted *)mm;
    struct mm_struct___sequenced *sequenced = (struct mm_struct___sequenced *)mm;

    if (bpf_core_field_exists(sequenced->mm_lock_seq.sequence))
        return READ(sequenced, mm_lock_seq.sequence);
    if (bpf_core_field_exists(counted->mm_lock_seq))
        return (uint32_t)READ(counted, mm_lock_seq);

    const uint64_t *count = mapping_count_of(mm);

    return count ? *count : 0;
}

#endif
