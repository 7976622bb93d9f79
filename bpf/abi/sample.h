/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What the sampler gives the collector: slots of the count map, and records in the ring buffer. */
#pragma once

#include "abi/reasons.h"
#include "abi/types.h"

#define COMM_BYTES 16
#define USER_MAX_FRAMES 1024  /* the leaf included */
#define KERNEL_MAX_FRAMES 127 /* the kernel's own default limit */
#define KERNEL_FRAMES_CUT 0   /* the last frame of a kernel stack that has reached the limit */
#define CGROUP_MAX_DEPTH 32
#define CGROUP_PATH_MAX_BYTES 2048

/* How a walk ended: an enum truncation_reason, or one of these. */
enum {
    STACK_WHOLE = TRUNCATION_REASON_COUNT,
    STACK_LOST, /* the ring buffer had no room for a chain */
    STACK_UNFINISHED,
    STACK_NEEDS_TABLE,
    STACK_NOT_TAKEN, /* the sample is time that belongs to a thread, but to no stack */
};

#define MAX_SAMPLED_EVENTS 8

/* What caused a sample. */
enum sample_source {
    SOURCE_CLOCK,
    SOURCE_OFF_CPU,
    SOURCE_PROBE,
    SOURCE_HEAP,
    SOURCE_FIRST_EVENT,
    SOURCE_COUNT = SOURCE_FIRST_EVENT + MAX_SAMPLED_EVENTS,
};

/* Samples with one thread, one stack and one state of the address space. A chain is the callers of
 * a leaf; its frames come through the ring buffer, and 0 stands for none. */
struct sample {
    uint64_t key; /* a hash of all that makes two samples the same; 0 in a free slot */
    uint64_t count;
    uint64_t weight;  /* of them all: nanoseconds, events, bytes, or the sum of an argument */
    uint64_t objects; /* that sampled allocations stand for: see abi/heap.h */
    uint64_t detail;  /* tells apart samples of one source, and becomes a label */
    uint64_t time_ns; /* of the first of them */
    uint64_t image;   /* differs after a PID is reused, and after exec */
    uint64_t kernel_leaf;
    uint64_t kernel_chain;
    uint64_t user_leaf; /* 0 where the task has no user stack */
    uint64_t user_chain;
    uint64_t runtime_chain; /* all of a language runtime's frames */
    uint64_t layout_ns;     /* valid_ns of the layout that the kernel walked by, or 0 */
    uint64_t cgroup;        /* the hash of the chain that holds its path; 0 for the root */
    uint32_t pid;           /* in the profiler's PID namespace */
    uint32_t tid;
    uint16_t stack_end;
    uint8_t source;
    bool leaf_is_at_edge;  /* a walk by frame pointers left the leaf by walk_jit_edge_step */
    uint32_t cpu;          /* set only for a timeline */
    char comm[COMM_BYTES]; /* the process's */
    char thread_comm[COMM_BYTES];
};
ASSERT_SIZE(struct sample, 160);

INLINE void sample_drop_stacks(struct sample *sample)
{
    sample->kernel_leaf = sample->kernel_chain = sample->user_leaf = sample->user_chain = 0;
    sample->runtime_chain = 0;
    sample->stack_end = STACK_NOT_TAKEN;
}

enum record_type {
    RECORD_CHAIN = 1,
    RECORD_SPILL,
    RECORD_PROCESS,
    RECORD_COPY,
    RECORD_MOMENT,
    RECORD_SPAN,
    RECORD_RUNTIME,
    RECORD_HEAP_RANGE,
    RECORD_OOM_KILL,
};

/* Followed by its frames, innermost first. Each is an address inside the call instruction.
 *
 * A cgroup's path travels as a chain too. In place of frames it has its names, innermost first and
 * each with a NUL, then an empty name, then a byte that is 1 unless outer names were left out. */
struct chain_record {
    uint32_t type;
    uint32_t epoch;
    uint64_t hash;
};
ASSERT_SIZE(struct chain_record, 16);

/* A chain of one process, followed by its struct runtime_frames. */
struct runtime_record {
    struct chain_record chain;
    uint32_t pid;
    uint32_t padding;
    uint64_t image;
    uint64_t time_ns;
};
ASSERT_SIZE(struct runtime_record, 40);

/* A sample for which the count map had no room. */
struct spill_record {
    uint32_t type;
    uint32_t padding;
    struct sample sample;
};
ASSERT_SIZE(struct spill_record, 168);

/* When a slot of the count map was counted. A spill or a copy carries its own time. */
struct moment_record {
    uint32_t type;
    uint32_t slot;
    uint64_t time_ns;
};
ASSERT_SIZE(struct moment_record, 16);

/* "Open this process's files now, while it lives." */
struct process_record {
    uint32_t type;
    uint32_t pid;
    uint64_t time_ns;
    uint64_t image;
};
ASSERT_SIZE(struct process_record, 24);
