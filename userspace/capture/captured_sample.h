/* A sample, in the one form that every backend gives it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "abi/stack_copy.h"
#include "base/bytes.h"
#include "capture/chain.h"
#include "capture/held_stack.h"

/* The user frames, by depth, after which callers may be missing. */
struct caller_gaps {
    uint8_t bits[USER_MAX_FRAMES / 8];
};

static inline void caller_gaps_add(struct caller_gaps *gaps, size_t depth)
{
    gaps->bits[depth % USER_MAX_FRAMES / 8] |= 1 << depth % 8;
}

static inline bool caller_gaps_has(const struct caller_gaps *gaps, size_t depth)
{
    return gaps && gaps->bits[depth % USER_MAX_FRAMES / 8] >> depth % 8 & 1;
}

/* Borrowed for the length of a call. */
struct captured_sample {
    const struct sample *head;
    struct chain kernel;
    struct chain user;
    struct runtime_chain runtime;
    const struct caller_gaps *gaps; /* or NULL */
    struct span cgroup_names;       /* for cgroup_path_from_names; empty for the root, or if lost */
    const struct stack_copy *copy;  /* the rest of the user stack, where the walk is unfinished */
    uint64_t unmap_count;           /* with `copy` */
    uint64_t thread_pointer;  /* with `copy`, where the thread has not run since; otherwise 0 */
    const uint64_t *times_ns; /* for a timeline: of its occurrences, but for those lost */
    size_t time_count;

    /* Stands in for the chains. With `copy` there is nothing to count yet: the walk fills it in. */
    struct held_stack *held;

    const char *marker; /* the only frame of time that no sample saw; otherwise NULL */
    bool is_lost;
    enum loss_reason loss;
};

/* A copy that outlives the call, without the cgroup's names. Its thread may run meanwhile. */
struct captured_sample captured_sample_keep(const struct captured_sample *sample);
void captured_sample_release(struct captured_sample *kept);

/* The memory that keeping it takes. */
size_t captured_sample_bytes(const struct captured_sample *sample);
