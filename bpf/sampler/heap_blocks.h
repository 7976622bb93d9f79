/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The table of live blocks, and the process images that they belong to. A free needs no working
 * memory and sends nothing, so none can be lost. */
#pragma once

#include "abi/heap.h"
#include "sampler/task.h"

#define UPDATE_IF_ABSENT 1 /* BPF_NOEXIST */

const volatile struct heap_settings heap_settings = {};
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
    struct heap_image entry = {.pid = task_tid(leader), .began_ns = bpf_ktime_get_ns()};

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

INLINE void heap_count_blocks(struct heap_image *image, int64_t change)
{
    __sync_fetch_and_add(&image->blocks, change);
    __sync_fetch_and_add(&heap_control.blocks, change);
}

INLINE void heap_remove(const struct heap_key *key)
{
    struct heap_image *image = bpf_map_lookup_elem(&heap_images, &key->image);

    if (!bpf_map_delete_elem(&heap_blocks, key) && image)
        heap_count_blocks(image, -1);
}

INLINE bool heap_has_room(const struct heap_image *image)
{
    return !heap_settings.shared_blocks ||
           heap_share_has_room(image->blocks, heap_control.blocks, heap_settings.shared_blocks);
}

/* Call it before the allocator has the block back, since another thread may get it at once. */
__attribute__((noinline)) int heap_record_free(uint64_t address)
{
    struct heap_key key = {heap_current_image(), address};

    /* Most blocks were not sampled, and a lookup takes no lock. */
    if (bpf_map_lookup_elem(&heap_blocks, &key))
        heap_remove(&key);
    return 0;
}

__attribute__((noinline)) int heap_hold(uint64_t address, uint64_t site, uint64_t bytes,
                                        uint64_t objects)
{
    struct heap_key key = {heap_current_image(), address};
    struct heap_block block = {site, bytes, objects};
    struct heap_image *image = heap_need_image(key.image);

    if (bpf_map_lookup_elem(&heap_blocks, &key))
        heap_remove(&key);
    if (image && heap_has_room(image) &&
        !bpf_map_update_elem(&heap_blocks, &key, &block, UPDATE_IF_ABSENT))
        heap_count_blocks(image, +1);
    else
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
    heap_remove(&key);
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

    uint64_t blocks = entry->blocks;

    entry->state = state;
    __sync_fetch_and_add(&heap_control.ended_images, 1);
    __sync_fetch_and_add(&heap_control.ended_blocks, blocks);
}
