/* The userspace home of the walk: goes on through a copy of a stack, by the kernel's own steps. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "abi/stack_copy.h"
#include "abi/unwind_table.h"

/* Callers, innermost first. */
struct replay_frames {
    size_t len;
    uint64_t callers[USER_MAX_FRAMES - 1];
};

/* Gives the rule at an address, or NULL and a reason: STACK_NEEDS_TABLE or a truncation. */
typedef const struct unwind_rule *replay_rule_finder(void *context, uint64_t address,
                                                     uint32_t *reason);

/* Walks on from `state`, whose frame is the last of `frames` or else the leaf, and returns how the
 * stack ends. After STACK_NEEDS_TABLE it can be called again. */
uint32_t replay_walk(const struct stack_copy *copy, struct walk_state *state,
                     struct replay_frames *frames, replay_rule_finder *find_rule, void *context);

/* The size of a copy, without the unused end of its record. */
size_t stack_copy_bytes(const struct stack_copy *copy);
