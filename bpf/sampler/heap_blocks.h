/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The table of live blocks, and the process images that they belong to. A free needs no working
 * memory and sends nothing, so none can be lost. */
#pragma once

#include "abi/heap.h"
#include "sampler/task.h"

#define UPDATE_IF_ABSENT 1 /* BPF_NOEXIST */

volatile struct heap_control heap_control = {};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, struct heap_key);
    __type(value, struct heap_block);
} heap_blocks SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, uint64_t);
    __type(value, struct heap_image);
} heap_images SEC(".maps");

__attribute__((noinline)) uint64_t heap_current_image(void)
{
    struct task_struct *task = current_task();

    return task_image(task, READ(task, group_leader));
}

__attribute__((noinline)) int heap_add_image(uint64_t image)
{
    struct task_struct *leader = READ(current_task(), group_leader);
    struct heap_image entry = {.pid = task_tid(leader)};

    *(struct comm *)entry.comm = task_comm(leader);
    bpf_map_update_elem(&heap_images, &image, &entry, UPDATE_IF_ABSENT);
    return 0;
}

/* NULL where the table of images is full. */
INLINE struct heap_image *heap_need_image(uint64_t image)
{
    struct heap_image *entry = bpf_map_lookup_elem(&heap_images, &image);

    if (entry)
        return entry;
    heap_add_image(image);
    return bpf_map_lookup_elem(&heap_images, &image);
}

INLINE void heap_count_untracked(uint64_t bytes)
{
    OPAQUE(bytes);
    __sync_fetch_and_add(&heap_control.untracked_blocks, 1);
    __sync_fetch_and_add(&heap_control.untracked_bytes, bytes);
}

/* Call it before the allocator has the block back, since another thread may get it at once. */
__attribute__((noinline)) int heap_record_free(uint64_t address)
{
    struct heap_key key = {heap_current_image(), address};

    /* Most blocks were not sampled, and a lookup takes no lock. */
    if (bpf_map_lookup_elem(&heap_blocks, &key))
        bpf_map_delete_elem(&heap_blocks, &key);
    return 0;
}

__attribute__((noinline)) int heap_hold(uint64_t address, uint64_t site, uint64_t bytes,
                                        uint64_t objects)
{
    struct heap_key key = {heap_current_image(), address};
    struct heap_block block = {site, bytes, objects};
    struct heap_image *image = heap_need_image(key.image);

    if (image && !bpf_map_update_elem(&heap_blocks, &key, &block, BPF_ANY)) {
        image->added_blocks++; /* an estimate will do */
        return 0;
    }
    bpf_map_delete_elem(&heap_blocks, &key);
    heap_count_untracked(bytes);
    return 0;
}

/* A free that may have to be undone, as when realloc fails. Returns whether the block was there. */
INLINE bool heap_take_block(uint64_t address, struct heap_block *out)
{
    struct heap_key key = {heap_current_image(), address};
    const struct heap_block *block = bpf_map_lookup_elem(&heap_blocks, &key);

    if (!block)
        return false;
    *out = *block;
    bpf_map_delete_elem(&heap_blocks, &key);
    return true;
}

INLINE void heap_put_back(uint64_t address, const struct heap_block *block)
{
    heap_hold(address, block->site, block->bytes, block->objects);
}

/* The collector removes the blocks. */
INLINE void heap_end_image(uint64_t image, uint32_t state)
{
    struct heap_image *entry = bpf_map_lookup_elem(&heap_images, &image);

    if (!entry || entry->state != HEAP_IMAGE_RUNNING)
        return;

    uint64_t blocks = entry->added_blocks;

    entry->ended_ns = bpf_ktime_get_ns();
    entry->state = state;
    __sync_fetch_and_add(&heap_control.ended_images, 1);
    __sync_fetch_and_add(&heap_control.ended_blocks, blocks);
}
