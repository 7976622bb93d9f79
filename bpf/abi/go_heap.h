/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Go's own heap profile, and the records by which BPF copies it out of a process that ends. */
#pragma once

#include "abi/off_cpu.h"

#define GO_BUCKET_OF_MEMORY 1
#define GO_MAX_FRAMES 1040 /* a little over the largest GODEBUG=profstackdepth */
#define GO_CYCLES 4
#define GO_MAX_CYCLE_WORDS 4
#define GO_COPY_PAGE_BYTES 4096
#define GO_COPY_MAX_BUCKETS 65536

/* The runtime's `bucket` (mprof.go): the sampled blocks of one size from one stack. Its frames
 * follow it, and then the counts of GO_CYCLES collections. The first of those is the published
 * one. Each begins with its allocations and its frees. */
struct go_bucket {
    uint64_t next_with_hash;
    uint64_t older; /* the list only ever grows, at its head */
    uint64_t type;
    uint64_t hash;
    uint64_t block_bytes;
    uint64_t frame_count;
};
ASSERT_SIZE(struct go_bucket, 48);

INLINE bool go_bucket_is_plausible(const struct go_bucket *bucket)
{
    return bucket->type == GO_BUCKET_OF_MEMORY && bucket->frame_count <= GO_MAX_FRAMES;
}

/* A bucket's hash is Jenkins's one-at-a-time over its frames, and then its size. */
INLINE uint64_t go_hash_add(uint64_t hash, uint64_t word)
{
    hash += word;
    hash += hash << 10;
    return hash ^ hash >> 6;
}

INLINE uint64_t go_hash_finish(uint64_t hash, uint64_t block_bytes)
{
    hash = go_hash_add(hash, block_bytes);
    hash += hash << 3;
    return hash ^ hash >> 11;
}

/* Where one process keeps its profile. */
struct go_place {
    uint64_t list_address; /* of runtime.mbuckets */
    uint64_t rate_address; /* of runtime.MemProfileRate */
    uint64_t cycle_words;
};
ASSERT_SIZE(struct go_place, 24);

/* A copy is a process, its pages, its buckets from the newest on, and an end. */
enum go_record_type {
    GO_RECORD_PROCESS,
    GO_RECORD_PAGE,
    GO_RECORD_BUCKET,
    GO_RECORD_END,       /* after the oldest bucket */
    GO_RECORD_EARLY_END, /* a bucket could not be read, or there were too many */
};

struct go_record {
    uint32_t type;
    uint32_t padding;
    uint64_t image;
    uint64_t address; /* of the bytes that follow; in an end, of the newest bucket */
};
ASSERT_SIZE(struct go_record, 24);

/* A process that handles signals as Go does. `record.address` is its handler, which lies in the
 * code of its Go runtime. */
struct go_process {
    struct go_record record;
    uint64_t time_ns;
    uint64_t cgroup;
    uint32_t pid;
    uint16_t cgroup_bytes;
    bool was_killed;
    bool lacks_idle_buckets; /* the copy leaves out those that hold nothing */
    char comm[COMM_BYTES];
    char cgroup_names[CGROUP_NAMES_BYTES]; /* as in a chain */
};
