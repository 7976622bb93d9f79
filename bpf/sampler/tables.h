/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Walks by unwind tables, for processes and code that the collector has found hot.
 *
 * An address leads to its rule by two searches: in the process's layout, then in the table of its
 * chunk. A cache on each CPU skips both. */
#pragma once

#include "abi/layout.h"
#include "sampler/frame_pointers.h"
#include "sampler/runtime.h"

#define RULE_CACHE_SLOTS 1024
#define FRAMES_PER_CALL 32

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct process_layout);
} layouts SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, uint64_t);
    __type(value, struct table_place);
} table_places SEC(".maps");

SHARED_ARRAY(table_cells, union table_cell);

struct cached_rule {
    uint64_t tag;
    struct unwind_rule rule;
};

struct rule_cache {
    struct cached_rule slots[RULE_CACHE_SLOTS];
};

PER_CPU_VALUE(rule_caches, struct rule_cache);

#if KERNEL_UNWIND

/* `amount` where a <= b, else 0, for numbers below 2^63 or one of them UINT64_MAX. A branch in each
 * round of a binary search would double the paths that the verifier has to follow. */
INLINE uint64_t amount_if_at_most(uint64_t a, uint64_t b, uint64_t amount)
{
    uint64_t is_greater = ((b - a) | a) >> 63;

    OPAQUE(is_greater);
    return amount & (is_greater - 1);
}

INLINE const struct layout_range *layout_find(const struct process_layout *layout, uint64_t address)
{
    uint64_t index = 0;

    for (uint64_t half = LAYOUT_MAX_RANGES / 2; half; half /= 2) {
        uint64_t probe = index + half;

        OPAQUE(probe);
        index += amount_if_at_most(layout->ranges[probe % LAYOUT_MAX_RANGES].start, address, half);
    }
    OPAQUE(index);

    const struct layout_range *range = &layout->ranges[index % LAYOUT_MAX_RANGES];

    return range->start <= address && address < range->end ? range : 0;
}

INLINE const struct unwind_row *table_row(uint32_t first_row_cell, uint64_t index)
{
    const union table_cell *cell = array_at(&table_cells, first_row_cell + index / ROWS_PER_CELL);

    return cell ? &cell->rows[index % ROWS_PER_CELL] : 0;
}

/* Returns the index of the rule of the last row that starts at or before `offset`, or -1. */
__attribute__((noinline)) int table_search(uint32_t first_row_cell, uint32_t row_count,
                                           uint32_t offset)
{
    const struct unwind_row *row;
    uint64_t index = 0;
    uint64_t len = row_count;

#pragma clang loop unroll(disable)
    for (int round = 0; round < CHUNK_SHIFT && len > 1; round++) {
        uint64_t half = len / 2;

        row = table_row(first_row_cell, index + half);
        if (!row)
            return -1;
        index += amount_if_at_most(row->offset, offset, half);
        len -= half;
    }
    row = table_row(first_row_cell, index);
    return row ? row->rule : -1;
}

INLINE struct cached_rule *rule_cache_slot(uint64_t tag)
{
    struct rule_cache *cache = array_at(&rule_caches, 0);

    return cache ? &cache->slots[tag % RULE_CACHE_SLOTS] : 0;
}

/* Returns whether the kernel has the rule for `address`. */
__attribute__((noinline)) int rule_cache_fill(uint64_t tag, uint64_t address)
{
    struct walk_home *home = array_at(&walk_homes, 0);
    struct cached_rule *slot = rule_cache_slot(tag);

    if (!home || !slot)
        return false;

    const struct process_layout *layout = bpf_map_lookup_elem(&layouts, &home->pid);
    const struct layout_range *range = layout ? layout_find(layout, address) : 0;

    if (!range)
        return false;

    uint64_t bias = range->bias;

    READS_IN_ORDER();

    /* The collector may have replaced the layout since this walk began. */
    if (layout->valid_ns != home->layout_ns || layout->pid != home->pid)
        return false;
    if (bias <= BIAS_UNREAD) {
        *slot = (struct cached_rule){tag, {.kind = bias == BIAS_JIT ? RULE_NONE : RULE_UNREAD}};
        return true;
    }

    uint64_t chunk = (address + bias) >> CHUNK_SHIFT;
    struct table_place *found = bpf_map_lookup_elem(&table_places, &chunk);

    if (!found)
        return false;

    struct table_place place = *found;

    READS_IN_ORDER();
    if (place.chunk != chunk || found->chunk != chunk)
        return false;
    if (!place.was_used)
        found->was_used = true;

    int rule = table_search(place.first_cell + place.rule_count, place.row_count,
                            (address + bias) % CHUNK_BYTES);
    const union table_cell *cell = rule < 0 ? 0 : array_at(&table_cells, place.first_cell + rule);

    if (!cell)
        return false;
    *slot = (struct cached_rule){tag, cell->rule};
    return true;
}

/* The current frame's, or NULL. */
INLINE const struct unwind_rule *find_rule(const struct walk_home *home)
{
    uint64_t address = walk_frame_address(&home->state);
    uint64_t tag = hash_mix(home->cache_salt, address);
    const struct cached_rule *slot = rule_cache_slot(tag);

    return slot && (slot->tag == tag || rule_cache_fill(tag, address)) ? &slot->rule : 0;
}

/* With `offers_frame`, one that has no rule is left to the walker: that gives WALKER_STEP_NATIVE.
 */
INLINE int walk_by_rule(bool offers_frame)
{
    struct walk_home *home = array_at(&walk_homes, 0);
    const struct unwind_rule *rule = home ? find_rule(home) : 0;

    if (!rule)
        return STACK_NEEDS_TABLE;
    runtime_watch_frame(home);
    if (offers_frame && rule->kind == RULE_NONE)
        return WALKER_STEP_NATIVE;
    if (rule->kind == RULE_NONE && home->state.was_interrupted && walk_jit_edge())
        return add_caller(home, rule);

    /* At the leaf this is the last slot, which holds no caller. */
    uint64_t *frame = &home->callers[(home->caller_count - 1) % USER_MAX_FRAMES];
    uint32_t end = walk_step(home, &home->state, rule, frame);

    return end == STACK_UNFINISHED ? add_caller(home, rule) : (int)end;
}

#ifdef WALKER_STEPS_RARELY

__attribute__((noinline)) int walk_one_frame(void)
{
    return walk_by_rule(true);
}

INLINE int walk_any_frame(void)
{
    int end = walk_one_frame();

    /* At the root of a fiber, the runtime may know who resumed it. */
    if (end != WALKER_STEP_NATIVE && end != TRUNCATED_NO_RULE && end != STACK_WHOLE)
        return end;

    int own_end = runtime_step();

    if (own_end != WALKER_STEP_NATIVE)
        return own_end;
    return end == WALKER_STEP_NATIVE ? walk_one_frame_pointer() : end;
}

#else

__attribute__((noinline)) int walk_one_frame(void)
{
    return walk_by_rule(false);
}

#ifdef WALKER_HAS_QUICK_STEP
__attribute__((noinline)) int runtime_quick_steps(void)
{
    struct walk_home *home = array_at(&walk_homes, 0);

    if (!home)
        return STACK_UNFINISHED;
#pragma clang loop unroll(disable)
    for (int frame = 0; frame < FRAMES_PER_CALL && walker_quick_step(home, &home->state); frame++) {
        if (add_caller(home, &home->runtime.unknown_rule) != STACK_UNFINISHED)
            return TRUNCATED_TOO_DEEP;
    }
    return STACK_UNFINISHED;
}
#endif

INLINE int walk_any_frame(void)
{
    int end = runtime_step();

#ifdef WALKER_HAS_QUICK_STEP
    if (end == STACK_UNFINISHED)
        return runtime_quick_steps();
#endif
    return end == WALKER_STEP_NATIVE ? walk_one_frame() : end;
}

#endif

__attribute__((noinline)) int walk_some_frames(void)
{
    int end = STACK_UNFINISHED;

#pragma clang loop unroll(disable)
    for (int frame = 0; frame < FRAMES_PER_CALL && end == STACK_UNFINISHED; frame++)
        end = walk_any_frame();
    return end;
}

/* Returns how the stack ends, or STACK_NEEDS_TABLE at the first frame whose rule is not here. */
INLINE int walk_tables(uint32_t pid, uint64_t image, uint64_t unmap_count)
{
    struct walk_home *home = array_at(&walk_homes, 0);
    const struct process_layout *layout = bpf_map_lookup_elem(&layouts, &pid);
    int end = STACK_UNFINISHED;

    if (!home || !layout || layout->image != image ||
        (layout->checks_unmaps && layout->unmap_count != unmap_count))
        return STACK_NEEDS_TABLE;
    home->pid = pid;
    home->gap = layout->huge_frame;
    home->layout_ns = layout->valid_ns;
    home->cache_salt = hash_mix(hash_mix(image, pid), home->layout_ns);
#pragma clang loop unroll(disable)
    for (int call = 0; call < USER_MAX_FRAMES / FRAMES_PER_CALL && end == STACK_UNFINISHED; call++)
        end = walk_some_frames();
    return end;
}

#else

#define find_rule(home) 0
#define walk_tables(pid, image, unmap_count) STACK_NEEDS_TABLE

#endif

#ifdef WALKER_HEADER

/* Beside the native step and not within it, so that neither their paths nor their stacks add up. */
__attribute__((noinline)) int runtime_step(void)
{
    struct walk_home *home = array_at(&walk_homes, 0);

    if (!home || !runtime_is_walking(home))
        return WALKER_STEP_NATIVE;

#ifdef WALKER_NEEDS_NO_RULE
    const struct unwind_rule *rule = &home->runtime.unknown_rule;
#else
    const struct unwind_rule *rule =
        settings.uses_tables ? find_rule(home) : &home->runtime.unknown_rule;
#endif

    if (!rule)
        return STACK_NEEDS_TABLE;

    uint32_t end = walker_step(home, &home->state, rule);

    return end == STACK_UNFINISHED ? add_caller(home, rule) : (int)end;
}

#endif
