/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Takes the kernel stack of a sample that interrupted the kernel. */
#pragma once

#include "abi/sample.h"
#include "sampler/state.h"
#include "unwind/walk.h"

struct kernel_stack {
    uint64_t caller_count;
    struct chain_record record;
    uint64_t callers[KERNEL_MAX_FRAMES]; /* right behind `record`, to be sent with it */
};

PER_CPU_VALUE(kernel_stacks, struct kernel_stack);

/* Global, so that the verifier goes through the loop once. */
__attribute__((noinline)) int kernel_stack_digest(void)
{
    struct kernel_stack *stack = array_at(&kernel_stacks, 0);

    if (!stack)
        return 0;

    uint64_t hash = stack->record.hash;

#pragma clang loop unroll(disable)
    for (uint64_t i = 0; i < KERNEL_MAX_FRAMES && i < stack->caller_count; i++) {
        hash = hash_mix(hash, stack->callers[i]);
        stack->callers[i] = walk_call_site(stack->callers[i]);
    }
    stack->record.hash = hash | 1ULL << 63;
    return 0;
}

/* The kernel does not say why its walk ended, so one that has reached the limit counts as cut.
 * Takes return addresses, of which `skipped` were left out, and returns how many there are now. */
INLINE uint64_t kernel_stack_mark_cut(uint64_t frames[KERNEL_MAX_FRAMES], uint64_t count,
                                      uint64_t skipped)
{
    if (count + skipped < settings.max_kernel_frames)
        return count;
    OPAQUE(count);
    if (count >= KERNEL_MAX_FRAMES)
        count = KERNEL_MAX_FRAMES - 1;
    frames[count] = KERNEL_FRAMES_CUT + 1;
    return count + 1;
}

/* Returns the hash of the chain. `link` is 0, or a return address that is not on the stack yet. */
INLINE uint64_t kernel_stack_take(void *context, uint64_t seed, uint64_t link)
{
    const uint64_t skip_leaf = !link;
    struct kernel_stack *stack = array_at(&kernel_stacks, 0);

    if (!stack)
        return 0;

    long bytes = bpf_get_stack(context, stack->callers, sizeof(stack->callers), skip_leaf);

    /* Where the kernel's walk has failed, every caller is missing. */
    uint64_t count = bytes < 0 ? 0 : (uint64_t)bytes / sizeof(uint64_t);
    uint64_t skipped = bytes < 0 ? KERNEL_MAX_FRAMES : skip_leaf;

    if (link)
        stack->callers[0] = link;
    stack->caller_count = kernel_stack_mark_cut(stack->callers, count, skipped);
    if (!stack->caller_count)
        return 0;
    stack->record.hash = seed;
    kernel_stack_digest();
    return stack->record.hash;
}
