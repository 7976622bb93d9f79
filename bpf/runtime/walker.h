/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* What a runtime's walker may use. Like the native walk, it compiles into BPF and into userspace.
 *
 * A walker is one header, FOLDER/walk.h, that defines these three. The homes own the loops.
 *
 *   INLINE bool walker_begin(struct walk_home *home)
 *       Runs once, at the time of the sample. Returns whether walker_next is to run.
 *   INLINE bool walker_next(struct walk_home *home)
 *       For frames that are linked in the heap: pushes the next outer one, if it is to be shown,
 *       and returns whether more follow. It too runs at the time of the sample.
 *   INLINE uint32_t walker_step(struct walk_home *home, struct walk_state *state,
 *                               const struct unwind_rule *rule)
 *       For frames on the native stack: sees each native frame before its rule is applied, and may
 *       push frames for it. It returns WALKER_STEP_NATIVE to have the rule applied, or else acts as
 *       walk_step does. Where the kernel lacks a table it runs in userspace, a little later: the
 *       stack is then a copy, but the heap has moved on. A walk by frame pointers alone knows no
 *       rules, and gives RULE_UNSUPPORTED for every frame.
 *
 * With WALKER_WATCHES_FRAMES it defines a fourth, for a walker that steps rarely.
 *
 *   INLINE void walker_watch(struct walk_home *home, const struct walk_state *state)
 *       Sees the native frames that walker_step is spared, perhaps twice, and may push frames.
 *
 * With WALKER_KNOWS_LAST_FRAME it defines this, for frames on the native stack.
 *
 *   INLINE bool walker_find_last_frame(struct walk_home *home, struct frame_registers *out)
 *       Runs in BPF. Gives the frame that the runtime noted when the thread left it for native
 *       code. A walk that cannot get through that code goes on from there, after a gap.
 *
 * With WALKER_HAS_QUICK_STEP it defines this, for runs of its own frames on the native stack.
 *
 *   INLINE bool walker_quick_step(struct walk_home *home, struct walk_state *state)
 *       Runs in BPF, right after a step of the walker's own, and no rule is looked up for it. It
 *       does what walker_step would, or returns false and leaves the frame to that.
 *
 * These may be defined too, and save time in BPF.
 *
 *   WALKER_BEFORE_COPY()     adds to the walker's state what only a walk in userspace needs
 *   WALKER_LAYOUT            the type behind walker_layout, so that no more of it is copied
 *   WALKER_NEEDS_NO_RULE     walker_step does not look at the rule
 *   WALKER_STEPS_RARELY      walker_step acts only on RULE_NONE, which few frames have
 */
#pragma once

#include "abi/runtime.h"
#include "unwind/walk.h"

#define WALKER_BUFFER_BYTES 16384 /* a power of two, for masks */

/* With room for a read at any masked offset, and as much more as a per-CPU value can spare. */
#define WALKER_WHOLE_BUFFER_BYTES (WALKER_BUFFER_BYTES + 4608)

struct walker_memory {
    /* Zeroed before walker_begin. It travels with a stack copy. */
    uint64_t state[WALKER_STATE_WORDS];

    uint8_t buffer[WALKER_WHOLE_BUFFER_BYTES];
};

INLINE struct walker_memory *walker_memory(struct walk_home *home);

/* What the runtime's `attach` filled in. */
INLINE const void *walker_layout(struct walk_home *home);

/* The process's memory as it is now. The native stack is read through walk_read_word. */
INLINE bool walker_read(struct walk_home *home, uint64_t address, void *out, uint64_t size);

/* The thread's own block, which is also its pthread_t. Only for walker_begin and walker_next. */
INLINE uint64_t walker_thread_pointer(struct walk_home *home);

/* The user instruction that the sample interrupted. Only for walker_begin and walker_next. */
INLINE uint64_t walker_sampled_ip(struct walk_home *home);

/* At the time of the sample. It differs between two uses of one address for different mappings. */
INLINE uint64_t walker_unmap_count(struct walk_home *home);

/* Adds the next outer frame, and returns whether there was room. In walker_step its depth becomes
 * the current native frame's; otherwise the runtime's `place` sets it. */
INLINE bool walker_push(struct walk_home *home, struct runtime_frame frame);

/* Says that outer frames are missing, because the next one could not be read. */
INLINE void walker_note_broken(struct walk_home *home);

/* Keeps the compiler from dropping a bound that the verifier needs to see. */
INLINE uint64_t walker_opaque(uint64_t value)
{
    __asm__ volatile("" : "+r"(value));
    return value;
}

/* A function that the verifier checks once, however often it is called. It takes one to five
 * numbers and returns an int, and its body starts with WALKER_ENTER, which gives it `home`.
 * Routines may nest only two deep under walker_step: with an event's program that makes the
 * kernel's eight.
 *
 * A routine hands an argument that it does not use to walker_opaque. Otherwise clang's callers
 * leave that register unset, and the verifier refuses the call unless it holds a number. */
#ifdef __bpf__
#define WALKER_ROUTINE(name, ...) __attribute__((noinline)) int name(__VA_ARGS__)
#define WALKER_CALL(name, ...) name(__VA_ARGS__)
#define WALKER_ENTER(failure)                                                                      \
    struct walk_home *home = array_at(&walk_homes, 0);                                             \
    if (!home)                                                                                     \
    return failure
#else
#define WALKER_ROUTINE(name, ...) static int name(struct walk_home *home, __VA_ARGS__)
#define WALKER_CALL(name, ...) name(home, __VA_ARGS__)
#define WALKER_ENTER(failure) (void)home
#endif
