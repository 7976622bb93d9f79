/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* The BPF home of a runtime's walker: its accessors, and the loop over frames in the heap. */
#pragma once

#include "sampler/runtime_chain.h"
#include "sampler/task.h"

#define HEAP_FRAMES_PER_CALL 32

/* All walkers share it. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct runtime_process);
} runtime_processes SEC(".maps");

INLINE const struct runtime_process *runtime_find(uint32_t pid)
{
    const struct runtime_process *process = bpf_map_lookup_elem(&runtime_processes, &pid);

    return process && process->runtime == settings.own_runtime ? process : 0;
}

INLINE struct walker_memory *walker_memory(struct walk_home *home)
{
    return &home->runtime.memory;
}

INLINE const void *walker_layout(struct walk_home *home)
{
    return home->runtime.layout;
}

INLINE bool walker_read(struct walk_home *home, uint64_t address, void *out, uint64_t size)
{
    (void)home;
    return !bpf_probe_read_user(out, size, (const void *)address);
}

INLINE uint64_t walker_thread_pointer(struct walk_home *home)
{
    (void)home;
    return READ(current_task(), ARCH_TASK_THREAD_POINTER);
}

INLINE uint64_t walker_sampled_ip(struct walk_home *home)
{
    return home->state.registers.ip;
}

INLINE uint64_t walker_unmap_count(struct walk_home *home)
{
    return home->runtime.unmap_count;
}

INLINE void walker_note_broken(struct walk_home *home)
{
    home->runtime.is_broken = true;
}

#include WALKER_HEADER

#ifndef WALKER_LAYOUT
#define WALKER_LAYOUT uint64_t[RUNTIME_LAYOUT_WORDS]
#endif

/* Takes a copy of the layout, to which the walker needs no pointer that could be NULL. */
__attribute__((noinline)) int runtime_adopt(uint32_t pid, uint64_t image, uint64_t seed)
{
    struct walk_home *home = array_at(&walk_homes, 0);
    const struct runtime_process *process = runtime_find(pid);

    if (!home || !process)
        return false;

    struct runtime_walk *walk = &home->runtime;

    __builtin_memcpy(walk->layout, process->layout, sizeof(WALKER_LAYOUT));
    READS_IN_ORDER();
    /* The map may reuse an entry while it is being read. */
    if ((process->image && process->image != image) || process->pid != pid ||
        process->runtime != settings.own_runtime)
        return false;
    __builtin_memset(walk->memory.state, 0, sizeof(walk->memory.state));
    walk->hash = walk->seed = hash_mix(hash_mix(seed, image), pid);
    walk->frame_count = 0;
    walk->last_frame.ip = 0;
    walk->unknown_rule.kind = RULE_UNSUPPORTED;
    walk->is_broken = walk->is_too_deep = false;
    return true;
}

__attribute__((noinline)) int begin_heap_frames(void)
{
    struct walk_home *home = array_at(&walk_homes, 0);

    return home && walker_begin(home);
}

__attribute__((noinline)) int walk_one_heap_frame(void)
{
    struct walk_home *home = array_at(&walk_homes, 0);

    return home && walker_next(home);
}

__attribute__((noinline)) int walk_some_heap_frames(void)
{
    int has_more = true;

#pragma clang loop unroll(disable)
    for (int frame = 0; frame < HEAP_FRAMES_PER_CALL && has_more; frame++)
        has_more = walk_one_heap_frame();
    return has_more;
}

/* Returns whether frames were left. */
__attribute__((noinline)) int walk_heap_frames(void)
{
    int has_more = begin_heap_frames();

#pragma clang loop unroll(disable)
    for (int call = 0; call < RUNTIME_MAX_FRAMES / HEAP_FRAMES_PER_CALL && has_more; call++)
        has_more = walk_some_heap_frames();
    return has_more;
}

INLINE void runtime_begin(struct walk_home *home, const struct sample *sample, uint64_t seed,
                          uint64_t unmap_count)
{
    home->runtime.unmap_count = unmap_count;
    home->runtime.is_walking = (uint8_t)runtime_adopt(sample->pid, sample->image, seed);
    if (home->runtime.is_walking && walk_heap_frames())
        home->runtime.is_too_deep = true;
}

INLINE bool runtime_is_walking(const struct walk_home *home)
{
    return home->runtime.is_walking;
}

INLINE void runtime_watch_frame(struct walk_home *home)
{
#ifdef WALKER_WATCHES_FRAMES
    if (home->runtime.is_walking)
        walker_watch(home, &home->state);
#else
    (void)home;
#endif
}

INLINE uint32_t runtime_stack_end(const struct walk_home *home, uint32_t native_end)
{
    if (!home->runtime.is_walking)
        return native_end;
    return walker_stack_end(native_end, home->runtime.is_broken, home->runtime.is_too_deep);
}

/* Whether a stack's copy has runtime frames that are still to be found. */
#ifdef WALKER_STEPS_RARELY
#define runtime_walks_on(home) false
#else
#define runtime_walks_on(home) ((home)->runtime.is_walking)
#endif

#ifdef WALKER_KNOWS_LAST_FRAME
__attribute__((noinline)) int runtime_find_last_frame(void)
{
    struct walk_home *home = array_at(&walk_homes, 0);

    if (!home || !home->runtime.is_walking)
        return false;

    struct frame_registers *frame = &home->runtime.last_frame;

    if (!walker_find_last_frame(home, frame) || frame->sp <= home->state.registers.sp ||
        frame->sp - home->state.registers.sp >= STACK_MAX_BYTES)
        frame->ip = 0;
    return frame->ip != 0;
}
#else
#define runtime_find_last_frame() false
#endif

INLINE void runtime_save(const struct walk_home *home, struct walker_progress *out)
{
#ifdef WALKER_BEFORE_COPY
    if (home->runtime.is_walking)
        WALKER_BEFORE_COPY();
#endif
    __builtin_memcpy(out->state, home->runtime.memory.state, sizeof(out->state));
    out->last_frame = home->runtime.last_frame;
    out->has_begun = home->runtime.is_walking;
    out->is_broken = home->runtime.is_broken;
    out->is_too_deep = home->runtime.is_too_deep;
}
