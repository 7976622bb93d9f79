/* The userspace home of the walk: goes on through a copy of a stack, by the kernel's own steps. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "abi/runtime.h"
#include "abi/stack_copy.h"
#include "abi/unwind_table.h"
#include "base/vec.h"

struct replay_walker;

/* Callers, innermost first. */
struct replay_frames {
    size_t len;
    struct stack_gap huge_frame; /* the inside of the largest, if that is large */
    uint64_t callers[USER_MAX_FRAMES - 1];
};

/* Gives the rule at an address, or NULL and a reason: STACK_NEEDS_TABLE or a truncation. */
typedef const struct unwind_rule *replay_rule_finder(void *context, uint64_t address,
                                                     uint32_t *reason);

/* Walks on from `state`, whose frame is the last of `frames` or else the leaf, and returns how the
 * stack ends. After STACK_NEEDS_TABLE it can be called again. */
uint32_t replay_walk(const struct stack_copy *copy, struct walk_state *state,
                     struct replay_frames *frames, replay_rule_finder *find_rule, void *context);

/* A process's language runtime. */
struct replay_runtime {
    const struct replay_walker *walker;
    const void *layout;
    bool (*read)(void *context, uint64_t address, void *out, size_t len);
    void *context;
};

/* How far a runtime's walker has come. A zeroed one has not begun; the caller frees `frames`. */
struct replay_progress {
    uint64_t unmap_count; /* the sample's, for the caller to set */
    uint64_t state[WALKER_STATE_WORDS];
    VEC(struct runtime_frame) frames;
    bool is_broken;
    bool is_too_deep;
};

/* As replay_walk, and shows each frame to walker_step. `runtime` may be NULL. */
uint32_t replay_walk_runtime(const struct stack_copy *copy, struct walk_state *state,
                             struct replay_frames *frames, replay_rule_finder *find_rule,
                             void *context, const struct replay_runtime *runtime,
                             struct replay_progress *progress);

/* Runs walker_begin and walker_next, for a thread that has not run since `copy` was taken. */
void replay_walk_heap(const struct stack_copy *copy, uint64_t thread_pointer,
                      const struct replay_runtime *runtime, struct replay_progress *progress);

/* The size of a copy, without the unused end of its record. */
size_t stack_copy_bytes(const struct stack_copy *copy);
