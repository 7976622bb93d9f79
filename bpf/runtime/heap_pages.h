/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Reads objects with about one read for each page that holds some.
 *
 * A read costs as much as a further two kilobytes do. The objects of one source file share a few
 * pages, but in no order where the allocator fills holes. So a *hint* tells how much of a page was
 * needed after the same first object in earlier samples. The bytes are read anew in each sample, so
 * a wrong hint costs only time.
 *
 * struct heap_pages starts the walker's buffer, which does not travel with a stack copy. */
#pragma once

#include "runtime/walker.h"

#define HEAP_EXTENTS 32
#define HEAP_HINTS 256
#define HEAP_HINT_UNIT_BYTES 32
#define HEAP_VIEW_MAX_BYTES 256
#define HEAP_EXTENT_MAX_BYTES (ARCH_PAGE_BYTES + HEAP_VIEW_MAX_BYTES)
#define HEAP_COPIED_BYTES 17664

/* Lower, so that a verifier sees room in the buffer for the longest extent. */
#define HEAP_LAST_START_BYTES 16000

/* The next object often lies just below: a Lua function's head, or a Perl sub's neighbour. */
#define HEAP_LEAD_BYTES 200

_Static_assert(HEAP_EXTENT_MAX_BYTES / HEAP_HINT_UNIT_BYTES <= 255, "a hint holds it");

/* The part of one page that has been copied. Its last object may reach into the next page. */
struct heap_extent {
    uint64_t start;
    uint16_t len;
    uint16_t at;  /* among the copied bytes */
    uint32_t key; /* its hint's: a hash of the first object that was asked for */
};

struct heap_hint {
    uint16_t tag;
    uint8_t start; /* these two are offsets in a page, in HEAP_HINT_UNIT_BYTES */
    uint8_t end;
};

struct __attribute__((may_alias)) heap_pages {
    uint64_t used;
    struct heap_extent extents[HEAP_EXTENTS];
    uint8_t bytes[HEAP_COPIED_BYTES];
    struct heap_hint hints[HEAP_HINTS]; /* never cleared */
};

INLINE struct heap_pages *heap_pages(struct walk_home *home)
{
    return (struct heap_pages *)walker_memory(home)->buffer;
}

INLINE uint64_t heap_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

INLINE void heap_pages_forget(struct heap_pages *pages)
{
    for (int i = 0; i < HEAP_EXTENTS; i++)
        pages->extents[i].len = 0;
    pages->used = 0;
}

INLINE struct heap_extent *heap_extent_in(struct heap_pages *pages, uint64_t slot)
{
    return &pages->extents[walker_opaque(slot) % HEAP_EXTENTS];
}

INLINE bool heap_read_extent(struct walk_home *home, struct heap_extent *extent, uint64_t start,
                             uint64_t len)
{
    struct heap_pages *pages = heap_pages(home);

    if (pages->used >= HEAP_LAST_START_BYTES || pages->used + len > HEAP_COPIED_BYTES)
        heap_pages_forget(pages);

    uint64_t at = walker_opaque(pages->used);

    extent->len = 0;
    len = walker_opaque(len);
    if (at >= HEAP_LAST_START_BYTES || len > HEAP_EXTENT_MAX_BYTES ||
        !walker_read(home, start, pages->bytes + at, len))
        return false;
    extent->start = start;
    extent->len = (uint16_t)len;
    extent->at = (uint16_t)at;
    pages->used = at + len;
    return true;
}

/* The first miss in a page reads what its hint says. The next reads it all, and widens the hint. */
WALKER_ROUTINE(heap_read_page, uint64_t slot, uint64_t address, uint64_t size)
{
    WALKER_ENTER(false);

    struct heap_pages *pages = heap_pages(home);
    struct heap_extent *extent = heap_extent_in(pages, slot);
    uint64_t offset = address % ARCH_PAGE_BYTES;
    uint64_t page = address - offset;
    uint64_t start = offset - heap_min(offset, HEAP_LEAD_BYTES);
    uint64_t end = offset + size + HEAP_HINT_UNIT_BYTES - 1;
    bool is_first = !extent->len || extent->start - page >= ARCH_PAGE_BYTES;

    if (address - ARCH_PAGE_BYTES >= WALK_MAX_USER_ADDRESS)
        return false;
    if (is_first)
        extent->key = (uint32_t)(address * 0x9e3779b97f4a7c15 >> 32);

    struct heap_hint *hint = &pages->hints[walker_opaque(extent->key >> 16) % HEAP_HINTS];

    if (hint->tag != (uint16_t)extent->key)
        *hint = (struct heap_hint){(uint16_t)extent->key, .start = 255};
    hint->start = (uint8_t)heap_min(hint->start, start / HEAP_HINT_UNIT_BYTES);
    if (hint->end < end / HEAP_HINT_UNIT_BYTES)
        hint->end = (uint8_t)(end / HEAP_HINT_UNIT_BYTES);
    start = is_first ? (uint64_t)hint->start * HEAP_HINT_UNIT_BYTES : 0;
    end = (uint64_t)hint->end * HEAP_HINT_UNIT_BYTES;
    if (!is_first && end < ARCH_PAGE_BYTES)
        end = ARCH_PAGE_BYTES;

    /* An older verifier loses a bound that is tested only after the value has been spilled. */
    size = walker_opaque(size - 1) % HEAP_VIEW_MAX_BYTES + 1;

    /* A hint may be another process's, and reach into a page that this one lacks. */
    return heap_read_extent(home, extent, page + start, end - start) ||
           (end > ARCH_PAGE_BYTES && heap_read_extent(home, extent, address, size));
}

INLINE bool heap_extent_holds(const struct heap_extent *extent, uint64_t address, uint64_t size)
{
    uint64_t offset = address - extent->start;

    return __builtin_expect(offset < extent->len && offset + size <= extent->len, 1);
}

INLINE const void *heap_extent_at(const struct heap_pages *pages, const struct heap_extent *extent,
                                  uint64_t address)
{
    uint64_t at = walker_opaque(extent->at + (address - extent->start));

    return at < HEAP_COPIED_BYTES ? pages->bytes + at : 0;
}

/* The object, until the next view; or NULL. `size` is at most HEAP_VIEW_MAX_BYTES. `slot` follows
 * from the object's page, and pages that are needed in turns should differ in it. */
INLINE const void *heap_pages_view(struct walk_home *home, uint64_t slot, uint64_t address,
                                   uint64_t size)
{
    struct heap_pages *pages = heap_pages(home);
    const struct heap_extent *extent = heap_extent_in(pages, slot);

    if (address % sizeof(uint64_t) || (!heap_extent_holds(extent, address, size) &&
                                       !WALKER_CALL(heap_read_page, slot, address, size)))
        return 0;
    return heap_extent_at(pages, extent, address);
}
