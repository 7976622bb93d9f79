/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The BPF home of the walk: takes the current task's user stack. */
#pragma once

#include "sampler/task.h"
#include "sampler/window.h"
#include "unwind/walk.h"

#define USER_MAX_CALLERS (USER_MAX_FRAMES - 1)
#define STEPS_PER_CALL 16

struct walk_home {
    struct frame_registers registers;
    uint64_t entry_sp;
    uint64_t caller_count;
    struct window window;
    struct chain_record record;
    uint64_t callers[USER_MAX_FRAMES]; /* right behind `record`, to be sent with it */
};

PER_CPU_VALUE(walk_homes, struct walk_home);

INLINE bool walk_read_frame_record(struct walk_home *home, uint64_t address,
                                   struct frame_record *out)
{
    const uint64_t *words = window_view(&home->window, address, sizeof(*out));

    if (!words)
        return false;
    *out = *(const struct frame_record *)words;
    return true;
}

INLINE uint64_t walk_entry_sp(const struct walk_home *home)
{
    return home->entry_sp;
}

/* The verifier checks a global function once, however often it is called. That lets plain loops
 * reach the frame limit on every kernel, with no bpf_loop and no call for each frame. */
__attribute__((noinline)) int walk_some_frame_pointers(void)
{
    struct walk_home *home = array_at(&walk_homes, 0);

    if (!home)
        return TRUNCATED_STACK_READ;

    struct frame_registers registers = home->registers;
    uint64_t hash = home->record.hash;
    uint64_t count = home->caller_count;
    uint32_t end = STACK_UNFINISHED;

#pragma clang loop unroll(disable)
    for (int step = 0; step < STEPS_PER_CALL; step++) {
        end = walk_frame_pointer_step(home, &registers, count > 0);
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
    home->registers = registers;
    home->record.hash = hash;
    home->caller_count = count;
    return (int)end;
}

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

/* Fills in the user leaf, the user chain and the stack's end. */
INLINE void user_stack_take(struct walk_home *home, void *context,
                            const struct arch_registers *registers, struct sample *sample)
{
    home->registers = arch_frame_registers(registers);
    home->window.len = 0;
    sample->user_leaf = home->registers.ip;
    if (!sample->user_leaf)
        return; /* a kernel worker inside a process, such as io_uring's */
    if (arch_in_foreign_abi(registers))
        sample->stack_end = TRUNCATED_FOREIGN_ABI;
    else if (settings.kernel_walks_user_stack)
        sample->stack_end = walk_by_kernel(home, context);
    else
        sample->stack_end = (uint32_t)walk_frame_pointers();
    if (home->caller_count)
        sample->user_chain = home->record.hash |= 1ULL << 63;
}
