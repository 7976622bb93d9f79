/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Reads objects with about one read for each page that holds some.
 *
 * A read costs as much as a further two kilobytes do. The closures and prototypes of a chunk share
 * a few pages, but in no order, since LuaJIT's allocator fills holes. So a *hint* tells how much of
 * a page was needed after the same first object in earlier samples. The bytes are read anew in each
 * sample, since LuaJIT counts nothing that would tell that a function has not been replaced. */
#pragma once

#include "runtime/luajit/state.h"

/* A caller's prototype is wanted after its call instruction, and lies just below. */
#define LUAJIT_LEAD_BYTES 200

#define LUAJIT_OBJECT_MAX_BYTES 256
#define LUAJIT_HINT_UNIT_BYTES 32
#define LUAJIT_EXTENT_MAX_BYTES (ARCH_PAGE_BYTES + LUAJIT_OBJECT_MAX_BYTES)

_Static_assert(LUAJIT_EXTENT_MAX_BYTES / LUAJIT_HINT_UNIT_BYTES <= 255, "a hint holds it");

INLINE uint64_t luajit_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

INLINE void luajit_forget_pages(struct luajit_pages *pages)
{
    for (int i = 0; i < LUAJIT_EXTENTS; i++)
        pages->extents[i].len = 0;
    pages->used = 0;
}

INLINE struct luajit_extent *luajit_extent_of(struct luajit_pages *pages, uint64_t address)
{
    return &pages->extents[walker_opaque(address / ARCH_PAGE_BYTES) % LUAJIT_EXTENTS];
}

INLINE bool luajit_read_extent(struct walk_home *home, uint64_t start, uint64_t len)
{
    struct luajit_pages *pages = &luajit_scratch(home)->pages;
    struct luajit_extent *extent = luajit_extent_of(pages, start);

    if (pages->used >= LUAJIT_LAST_START_BYTES || pages->used + len > LUAJIT_COPIED_BYTES)
        luajit_forget_pages(pages);

    uint64_t at = walker_opaque(pages->used);

    extent->len = 0;
    len = walker_opaque(len);
    if (at >= LUAJIT_LAST_START_BYTES || len > LUAJIT_EXTENT_MAX_BYTES ||
        !walker_read(home, start, pages->bytes + at, len))
        return false;
    extent->start = start;
    extent->len = (uint16_t)len;
    extent->at = (uint16_t)at;
    pages->used = at + len;
    return true;
}

/* The first miss in a page reads what its hint says. The next reads it all, and widens the hint. */
WALKER_ROUTINE(luajit_read_page, uint64_t address, uint64_t size)
{
    WALKER_ENTER(false);

    struct luajit_pages *pages = &luajit_scratch(home)->pages;
    struct luajit_extent *extent = luajit_extent_of(pages, address);
    uint64_t offset = address % ARCH_PAGE_BYTES;
    uint64_t page = address - offset;
    uint64_t start = offset - luajit_min(offset, LUAJIT_LEAD_BYTES);
    uint64_t end = offset + size + LUAJIT_HINT_UNIT_BYTES - 1;
    bool is_first = !extent->len || extent->start - page >= ARCH_PAGE_BYTES;

    /* An entry may lie above all objects: arm64 has its stacks there. */
    if (address - ARCH_PAGE_BYTES >= WALK_MAX_USER_ADDRESS)
        return false;
    if (is_first)
        extent->key = (uint32_t)luajit_mix(0, address);

    struct luajit_hint *hint = &pages->hints[walker_opaque(extent->key) % LUAJIT_HINTS];

    if (hint->tag != extent->key >> 16)
        *hint = (struct luajit_hint){(uint16_t)(extent->key >> 16), .start = 255};
    hint->start = (uint8_t)luajit_min(hint->start, start / LUAJIT_HINT_UNIT_BYTES);
    if (hint->end < end / LUAJIT_HINT_UNIT_BYTES)
        hint->end = (uint8_t)(end / LUAJIT_HINT_UNIT_BYTES);
    start = is_first ? (uint64_t)hint->start * LUAJIT_HINT_UNIT_BYTES : 0;
    end = (uint64_t)hint->end * LUAJIT_HINT_UNIT_BYTES;
    if (!is_first && end < ARCH_PAGE_BYTES)
        end = ARCH_PAGE_BYTES;

    /* An older verifier loses a bound that is tested only after the value has been spilled. */
    size = walker_opaque(size - 1) % LUAJIT_OBJECT_MAX_BYTES + 1;

    /* A hint may be another process's, and reach into a page that this one lacks. */
    return luajit_read_extent(home, page + start, end - start) ||
           (end > ARCH_PAGE_BYTES && luajit_read_extent(home, address, size));
}

/* The object, until the next view; or NULL. `size` is at most LUAJIT_OBJECT_MAX_BYTES. */
INLINE const void *luajit_view(struct walk_home *home, uint64_t address, uint64_t size)
{
    struct luajit_pages *pages = &luajit_scratch(home)->pages;
    const struct luajit_extent *extent = luajit_extent_of(pages, address);
    uint64_t offset = address - extent->start;

    if (address % sizeof(uint64_t) || ((offset >= extent->len || offset + size > extent->len) &&
                                       !WALKER_CALL(luajit_read_page, address, size)))
        return 0;

    uint64_t at = walker_opaque(extent->at + (address - extent->start));

    return at < LUAJIT_COPIED_BYTES ? pages->bytes + at : 0;
}
