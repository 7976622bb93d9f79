/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Walks by frame pointers alone. */
#pragma once

#include "sampler/runtime.h"

#define STEPS_PER_CALL 16

/* Global, so that the verifier goes through it once. */
__attribute__((noinline)) int walk_jit_edge(void)
{
    struct walk_home *home = array_at(&walk_homes, 0);

    if (!home || !walk_jit_edge_step(home, &home->state))
        return false;
    home->took_edge_step = true;
    return true;
}

#ifdef WALKER_HEADER

__attribute__((noinline)) int walk_one_frame_pointer(void)
{
    const struct unwind_rule rule = {.kind = RULE_NONE};
    struct walk_home *home = array_at(&walk_homes, 0);

    if (!home)
        return TRUNCATED_STACK_READ;
    if (home->state.was_interrupted && walk_jit_edge())
        return add_caller(home, &rule);

    uint32_t end = walk_step(home, &home->state, &rule, 0);

    return end == STACK_UNFINISHED ? add_caller(home, &rule) : (int)end;
}

__attribute__((noinline)) int walk_some_frame_pointers(void)
{
    int end = STACK_UNFINISHED;

#pragma clang loop unroll(disable)
    for (int step = 0; step < STEPS_PER_CALL && end == STACK_UNFINISHED; step++) {
        end = runtime_step();
        if (end == WALKER_STEP_NATIVE)
            end = walk_one_frame_pointer();
    }
    return end;
}

#else

/* The verifier checks a global function once, however often it is called. That lets plain loops
 * reach the frame limit on every kernel, with no bpf_loop and no call for each frame. */
__attribute__((noinline)) int walk_some_frame_pointers(void)
{
    struct walk_home *home = array_at(&walk_homes, 0);

    if (!home)
        return TRUNCATED_STACK_READ;
    if (home->state.was_interrupted) {
        const struct unwind_rule rule = {.kind = RULE_NONE};

        if (walk_jit_edge())
            add_caller(home, &rule);
        home->state.was_interrupted = false;
    }

    struct frame_registers registers = home->state.registers;
    uint64_t hash = home->record.hash;
    uint64_t count = home->caller_count;
    uint32_t end = STACK_UNFINISHED;

#pragma clang loop unroll(disable)
    for (int step = 0; step < STEPS_PER_CALL; step++) {
        end = walk_frame_pointer_step(home, &registers, count > settings.starts_at_entry);
        if (end != STACK_UNFINISHED)
            break;
        OPAQUE(count);
        if (count >= USER_MAX_CALLERS) {
            end = TRUNCATED_TOO_DEEP;
            break;
        }
        home->callers[count++] = walk_call_site(registers.ip);
        hash = hash_mix(hash, registers.ip);
    }
    home->state.registers = registers;
    home->record.hash = hash;
    home->caller_count = count;
    return (int)end;
}

#endif

__attribute__((noinline)) int walk_frame_pointers(void)
{
    int end = STACK_UNFINISHED;

#pragma clang loop unroll(disable)
    for (int call = 0; call < USER_MAX_FRAMES / STEPS_PER_CALL && end == STACK_UNFINISHED; call++)
        end = walk_some_frame_pointers();
    return end;
}

/* The kernel's own walk does not say why it stopped, so none of its stacks counts as whole. */
INLINE uint32_t walk_by_kernel(struct walk_home *home, void *context)
{
    const uint64_t skip_leaf = 1;
    long bytes = bpf_get_stack(context, home->callers, KERNEL_MAX_FRAMES * sizeof(uint64_t),
                               BPF_F_USER_STACK | skip_leaf);
    uint64_t count = 0;

    for (; count < KERNEL_MAX_FRAMES && (long)(count * sizeof(uint64_t)) < bytes; count++) {
        home->record.hash = hash_mix(home->record.hash, home->callers[count]);
        home->callers[count] = walk_call_site(home->callers[count]);
    }
    home->caller_count = count;
    return TRUNCATED_KERNEL_WALK;
}
