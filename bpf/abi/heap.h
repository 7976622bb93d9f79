/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What the heap's programs and the collector share.
 *
 * An allocation is a sample like any other, and its key names its site. A block that is still held
 * has that key in the table of live blocks. Anonymous mappings can be unmapped in part, which takes
 * an ordered table, so the collector keeps those. */
#pragma once

#include "abi/sample.h"

/* A sample's `objects` is a fixed-point number with this many bits after the point. */
#define HEAP_OBJECT_BITS 16
#define HEAP_ONE_OBJECT (1ULL << HEAP_OBJECT_BITS)

#define HEAP_MAX_RATE (1ULL << 30)
#define HEAP_MAX_WEIGHT (1ULL << 47) /* more than an address space holds */
#define HEAP_MAX_IMAGES 16384

/* In place of a weight. Zero is the weight of an empty block. */
#define HEAP_NOT_SAMPLED (~0ULL)

/* A sample's `detail` says how its stack starts. Its low bits count the innermost frames that are
 * the allocator's or our own, and are not shown. */
#define HEAP_HIDDEN_FRAMES_MASK 0xffu

/* The innermost function has no frame: it is at its first instruction, or about to return. */
#define HEAP_AT_EDGE 0x100u

struct heap_settings {
    uint64_t rate;
    uint64_t shared_blocks; /* the table's size where unrelated processes share it, else 0 */
};

struct heap_control {
    uint64_t untracked_blocks; /* they found the table of live blocks full */
    uint64_t untracked_bytes;
    uint64_t ended_images;
    uint64_t ended_blocks; /* that those left in the table */
    uint64_t blocks;       /* in the table now */
    uint64_t serial;       /* makes the keys of stack copies differ */
};
ASSERT_SIZE(struct heap_control, 48);

struct heap_key {
    uint64_t image;
    uint64_t address;
};

struct heap_block {
    uint64_t site;    /* the key of its sample */
    uint64_t bytes;   /* that it stands for */
    uint64_t objects; /* likewise */
};
ASSERT_SIZE(struct heap_block, 24);

enum heap_image_state {
    HEAP_IMAGE_RUNNING,
    HEAP_IMAGE_EXITED,
    HEAP_IMAGE_REPLACED, /* by an exec */
};

/* A process image that has allocated something. */
struct heap_image {
    uint32_t pid;
    uint32_t state;
    uint64_t blocks;   /* that it has in the table */
    uint64_t began_ns; /* its first allocation */
    uint32_t has_ranges;
    uint32_t lost_range_records; /* the ring buffer had no room for them */
    char comm[COMM_BYTES];
};
ASSERT_SIZE(struct heap_image, 48);

enum heap_range_change {
    HEAP_RANGE_MAP,
    HEAP_RANGE_UNMAP,
    HEAP_RANGE_LIFT,  /* mremap begins: the range leaves its address, and its thread holds it */
    HEAP_RANGE_PLACE, /* mremap has ended: what the thread holds is at this address now */
};

struct heap_range_record {
    uint32_t type;
    uint32_t change;
    uint64_t image;
    uint64_t start;
    uint64_t bytes;
    uint64_t site;   /* with HEAP_RANGE_MAP */
    uint64_t thread; /* the kernel's own TID */
};
ASSERT_SIZE(struct heap_range_record, 48);

/* Whether a process with `own` of a shared table's `used` entries may add one. It may hold four
 * times the room that is left: so one alone stops at four fifths, and a small one finds room. */
INLINE bool heap_share_has_room(uint64_t own, uint64_t used, uint64_t capacity)
{
    return used < capacity && own < 4 * (capacity - used);
}

#define HEAP_CERTAIN (1ULL << 32)

/* The chance, in 2^32, that a block is sampled: 1 - exp(-size / rate). */
INLINE uint64_t heap_chance(uint64_t size, uint64_t rate)
{
    if (rate <= 1 || size >> 31 || size >= 16 * rate)
        return HEAP_CERTAIN;

    uint64_t x = (size << 32) / rate;
    bool is_large = x >> 28;

    /* The series is good for a small x. A larger one is halved first, and then doubled again. */
    if (is_large)
        x >>= 8;

    uint64_t square = x * x >> 32;
    uint64_t chance = x - square / 2 + (square * x >> 32) / 6;

    for (int i = 0; is_large && i < 8; i++)
        chance = 2 * chance - (chance * chance >> 32);
    return chance;
}

/* Draws the lot for a block, from two random numbers. Returns the bytes that it stands for, or
 * HEAP_NOT_SAMPLED. The weight is the size over the chance, rounded at random: it has no bias. */
INLINE uint64_t heap_weigh(uint64_t size, uint64_t chance, uint32_t lot, uint32_t rounding)
{
    if (chance >= HEAP_CERTAIN)
        return size;
    if (lot >= chance)
        return HEAP_NOT_SAMPLED;
    return ((size << 32) + (rounding * chance >> 32)) / chance;
}

/* How many blocks of this size the weight stands for. */
INLINE uint64_t heap_objects(uint64_t size, uint64_t weight)
{
    return size && weight > size ? ((weight << HEAP_OBJECT_BITS) + size / 2) / size
                                 : HEAP_ONE_OBJECT;
}
