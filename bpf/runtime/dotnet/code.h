/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Finds the function at an address, through the runtime's own tables. */
#pragma once

#include "runtime/dotnet/work.h"

#if ARCH_HAS_LINK_REGISTER
#include "runtime/dotnet/arm64.h"
#else
#include "runtime/dotnet/x86_64.h"
#endif

/* A code heap's nibble map has four bits for each bucket of 32 bytes, the first bucket in a word's
 * highest. They are 0, or 1 + the number of the 4-byte unit at which a method starts there. From
 * .NET 10, a word whose buckets one method covers has that method's offset in their place. */
#define NIBBLE_BUCKET_BYTES 32
#define NIBBLE_WORD_BYTES 256
#define NIBBLE_UNIT_BYTES 4
#define NIBBLE_FIRST_OF_OFFSET 9

/* Each stands for 16 KiB of one method's code. */
#define DOTNET_MAX_MAP_WINDOWS 64

#define DOTNET_MAX_SEARCH_ROUNDS 26

/* Fills in `section`. */
WALKER_ROUTINE(dotnet_find_section, uint64_t address)
{
    WALKER_ENTER(DOTNET_UNREAD);

    struct dotnet_work *work = dotnet_work(home);
    uint64_t node = dotnet_layout(home)->section_map;

    if (work->section_address && work->section.begin <= address && address < work->section.end)
        return DOTNET_FOUND;
    work->section_address = 0;
    for (int level = DOTNET_MAP_LEVELS - 1; level >= 0 && node; level--) {
        uint64_t index =
            (uint8_t)(address >> (DOTNET_MAP_LEAF_BITS + level * DOTNET_MAP_LEVEL_BITS));

        if (!DOTNET_READ(home, node + index * sizeof(node), word))
            return DOTNET_UNREAD;
        node = work->word & DOTNET_MAP_POINTER_MASK;
    }
    for (int count = 0; count < DOTNET_MAX_FRAGMENTS; count++) {
        if (!node)
            return DOTNET_MISSING;
        if (!DOTNET_READ(home, node, fragment))
            return DOTNET_UNREAD;
        if (address - work->fragment.begin < work->fragment.end - work->fragment.begin) {
            if (!DOTNET_READ(home, work->fragment.section, section) ||
                work->section.begin != work->fragment.begin)
                return DOTNET_UNREAD;
            work->section_address = work->fragment.section;
            return DOTNET_FOUND;
        }
        node = work->fragment.next & DOTNET_MAP_POINTER_MASK;
    }
    return DOTNET_UNREAD;
}

/* Sets `result` to the offset of the last method that a word tells of, up to `limit`. */
WALKER_ROUTINE(dotnet_decode_map_word, uint64_t word, uint64_t index, uint64_t limit)
{
    WALKER_ENTER(false);

    struct dotnet_work *work = dotnet_work(home);

    if ((word & 15) >= NIBBLE_FIRST_OF_OFFSET) {
        work->result = (word & ~15ULL) + ((word & 15) - NIBBLE_FIRST_OF_OFFSET) * NIBBLE_UNIT_BYTES;
        return work->result <= limit;
    }
    for (uint64_t bucket = NIBBLE_WORD_BYTES / NIBBLE_BUCKET_BYTES; bucket--; word >>= 4) {
        work->result = index * NIBBLE_WORD_BYTES + bucket * NIBBLE_BUCKET_BYTES +
                       ((word & 15) - 1) * NIBBLE_UNIT_BYTES;
        if ((word & 15) && work->result <= limit)
            return true;
    }
    return false;
}

/* Goes down through the words before the one numbered `index`, as far as the first that is not 0.
 * Leaves that in `word`, and its number in `index`. */
WALKER_ROUTINE(dotnet_scan_map_window, uint64_t map)
{
    WALKER_ENTER(DOTNET_UNREAD);

    struct dotnet_work *work = dotnet_work(home);
    uint64_t count = walker_opaque(work->index);

    if (!count)
        return DOTNET_MISSING;
    if (count > DOTNET_MAP_WINDOW_WORDS)
        count = DOTNET_MAP_WINDOW_WORDS;

    uint64_t first = work->index - count;

    if (!walker_read(home, map + first * sizeof(uint32_t), work->map_window,
                     count * sizeof(uint32_t)))
        return DOTNET_UNREAD;
    for (int round = 0; round < DOTNET_MAP_WINDOW_WORDS && work->index != first; round++) {
        uint64_t place = walker_opaque(--work->index - first) % DOTNET_MAP_WINDOW_WORDS;

        work->word = work->map_window[place];
        if (work->word)
            return DOTNET_FOUND;
    }
    return DOTNET_GO_ON;
}

/* In a code heap, sets `result` to the start of the last method or stub up to an address. */
INLINE int dotnet_find_start(struct walk_home *home, uint64_t address)
{
    struct dotnet_work *work = dotnet_work(home);
    int outcome = DOTNET_GO_ON;

    if (!DOTNET_READ(home, work->section.heap, heap))
        return DOTNET_UNREAD;
    if (address < work->heap.map_base || work->heap.map_base > work->heap.start)
        return DOTNET_MISSING;

    uint64_t offset = address - work->heap.map_base;

    work->index = offset / NIBBLE_WORD_BYTES + 1;
    for (int round = 0; round <= DOTNET_MAX_MAP_WINDOWS && outcome == DOTNET_GO_ON; round++) {
        outcome = WALKER_CALL(dotnet_scan_map_window, work->heap.nibble_map);
        if (outcome == DOTNET_FOUND &&
            !WALKER_CALL(dotnet_decode_map_word, work->word, work->index, offset))
            outcome = DOTNET_GO_ON;
    }
    work->result += work->heap.map_base;
    return outcome == DOTNET_GO_ON ? DOTNET_MISSING : outcome;
}

/* One round of a binary search among `count` functions from `index` on. */
WALKER_ROUTINE(dotnet_halve_functions, uint64_t table, uint64_t offset)
{
    WALKER_ENTER(DOTNET_UNREAD);

    struct dotnet_work *work = dotnet_work(home);
    uint64_t half = work->count / 2;

    if (!work->count)
        return DOTNET_MISSING;
    if (!DOTNET_READ(home, table + (work->index + half) * sizeof(work->function), function))
        return DOTNET_UNREAD;
    if (offset < work->function.begin) {
        work->count = half;
        return DOTNET_GO_ON;
    }
    work->index += half;
    /* On arm64 a function's length costs a read, so only the last candidate is measured. */
    if (ARCH_HAS_LINK_REGISTER && half) {
        work->count -= half;
        return DOTNET_GO_ON;
    }
    if (!dotnet_measure_function(home))
        return DOTNET_UNREAD;
    if (offset - work->function.begin < work->function_bytes)
        return DOTNET_FOUND;
    work->index++;
    work->count -= half + 1;
    return DOTNET_GO_ON;
}

/* Fills in `function` and its length from a sorted table, and sets `index`. */
INLINE int dotnet_find_function(struct walk_home *home, uint64_t table, uint64_t count,
                                uint64_t address)
{
    struct dotnet_work *work = dotnet_work(home);
    int outcome = DOTNET_GO_ON;

    work->index = 0;
    work->count = count;
    for (int round = 0; round < DOTNET_MAX_SEARCH_ROUNDS && outcome == DOTNET_GO_ON; round++)
        outcome = WALKER_CALL(dotnet_halve_functions, table, address - work->section.begin);
    return outcome == DOTNET_GO_ON ? DOTNET_UNREAD : outcome;
}
