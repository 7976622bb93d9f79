/* SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only) */
/* Finds the code blob that holds an address.
 *
 * A code heap has a map with a byte for each segment: 0 where a block starts, and elsewhere how
 * many segments to go back before looking again. */
#pragma once

#include "runtime/hotspot/layout.h"
#include "runtime/walker.h"

#define SEGMENT_IS_FREE 0xff
#define SEGMENT_MAX_HOPS 64
#define SEGMENTS_PER_READ 64

#define HOTSPOT_MAX_FRAME_BYTES (1 << 20)
#define HOTSPOT_NO_OSR (-1)

/* Places in the walker's buffer. What lies before them is for one routine at a time. */
#define BUFFER_CALL_TARGET 512
#define BUFFER_INSTRUCTIONS 1024
#define BUFFER_CHUNKS 2048

struct hotspot_blob {
    struct hotspot_range extent;
    union {
        uint64_t name;  /* of a stub */
        uint64_t entry; /* of an nmethod, as is all that follows but its frame's size */
    };
    uint64_t frame_complete;
    uint64_t stubs;
    uint32_t frame_bytes;
    uint32_t original_pc;
    uint32_t compile_id;
    uint8_t is_nmethod;
    uint8_t is_native; /* the wrapper of a native method, which no compiler has made */
    uint16_t is_late;  /* as in HOTSPOT_LOOKED_UP_LATE */
};

struct __attribute__((may_alias)) hotspot_state {
    struct hotspot_blob blob; /* the last one found, so that a recursion finds it once */
    uint32_t unload_check;    /* at the time of the sample, or 0 */
    uint32_t code_stamp;      /* likewise, for a stack that is copied */
};
_Static_assert(sizeof(struct hotspot_state) <= sizeof(uint64_t) * WALKER_STATE_WORDS,
               "the state fits");

INLINE const struct hotspot_layout *hotspot_layout(struct walk_home *home)
{
    return walker_layout(home);
}

INLINE struct hotspot_state *hotspot_state(struct walk_home *home)
{
    return (struct hotspot_state *)walker_memory(home)->state;
}

INLINE struct hotspot_blob *hotspot_blob(struct walk_home *home)
{
    return &hotspot_state(home)->blob;
}

#define HOTSPOT_FIELD_READER(bits)                                                                 \
    INLINE uint##bits##_t hotspot_u##bits(const uint8_t *header, uint64_t offset)                  \
    {                                                                                              \
        typedef uint##bits##_t __attribute__((may_alias)) field;                                   \
                                                                                                   \
        return *(const field *)(header + (offset & (HOTSPOT_MAX_HEADER_BYTES - (bits) / 8)));      \
    }

HOTSPOT_FIELD_READER(8)
HOTSPOT_FIELD_READER(16)
HOTSPOT_FIELD_READER(32)
HOTSPOT_FIELD_READER(64)

/* In memory, where the verifier tracks no bounds. In registers each path through the hops would
 * have bounds of its own, and Linux 6.18 would follow them all. */
struct __attribute__((may_alias)) hotspot_search {
    volatile uint64_t segment;
    volatile uint64_t first; /* of the window */
    uint8_t window[SEGMENTS_PER_READ];
};

/* Returns the address of the block, or 0. */
INLINE uint64_t hotspot_find_block(struct walk_home *home, uint64_t address)
{
    const struct hotspot_layout *layout = walker_layout(home);
    struct hotspot_search *search = (struct hotspot_search *)walker_memory(home)->buffer;
    uint64_t start = 0;
    uint64_t map = 0;

    for (int i = 0; i < HOTSPOT_MAX_HEAPS; i++) {
        if (hotspot_holds(&layout->heaps[i].code, address)) {
            start = layout->heaps[i].code.start;
            map = layout->heaps[i].segment_map;
        }
    }
    if (!map)
        return 0;

    search->segment = (address - start) >> (layout->segment_shift % 32);
    search->first = search->segment + 1;
    for (int hop = 0; hop < SEGMENT_MAX_HOPS; hop++) {
        uint64_t segment = search->segment;

        if (segment < search->first) {
            search->first = segment < SEGMENTS_PER_READ ? 0 : segment - (SEGMENTS_PER_READ - 1);
            if (!walker_read(home, map + search->first, search->window, SEGMENTS_PER_READ))
                return 0;
        }

        uint64_t back = search->window[walker_opaque(segment - search->first) % SEGMENTS_PER_READ];

        if (!back)
            return start + (segment << (layout->segment_shift % 32));
        if (back == SEGMENT_IS_FREE || back > segment)
            return 0;
        search->segment = segment - back;
    }
    return 0;
}

INLINE void hotspot_parse_nmethod(const struct hotspot_layout *layout, const uint8_t *header,
                                  struct hotspot_blob *blob)
{
    uint64_t code = layout->code_is_offset
                        ? blob->extent.start + hotspot_u32(header, layout->at.code)
                        : hotspot_u64(header, layout->at.code);

    blob->entry = layout->entry_is_offset ? code + hotspot_u16(header, layout->at.verified_entry)
                                          : hotspot_u64(header, layout->at.verified_entry);
    blob->frame_complete = code + (uint64_t)(int16_t)hotspot_u16(header, layout->at.frame_complete);
    if ((int32_t)hotspot_u32(header, layout->at.entry_bci) != HOTSPOT_NO_OSR) {
        blob->entry = hotspot_u64(header, layout->at.osr_entry);
        blob->frame_complete = 0;
    }
    blob->stubs = blob->extent.start + hotspot_u32(header, layout->at.stubs);
    blob->original_pc = hotspot_u32(header, layout->at.original_pc);
    blob->compile_id = hotspot_u32(header, layout->at.compile_id);
    blob->is_native = !hotspot_u8(header, layout->at.level);
}

/* Returns whether hotspot_blob() now holds the address. */
WALKER_ROUTINE(hotspot_find_blob, uint64_t address)
{
    WALKER_ENTER(false);

    const struct hotspot_layout *layout = walker_layout(home);
    struct hotspot_blob *blob = hotspot_blob(home);
    uint8_t *header = walker_memory(home)->buffer;
    uint64_t block = hotspot_find_block(home, address);
    uint64_t len = walker_opaque(layout->block_bytes + layout->nmethod_bytes);

    if (!block || !walker_read(home, block, header, len % HOTSPOT_MAX_HEADER_BYTES) ||
        !hotspot_u8(header, layout->at.is_used))
        return false;

    uint32_t words = hotspot_u32(header, layout->at.frame_words);

    blob->extent.start = block + layout->block_bytes;
    blob->extent.bytes = hotspot_u32(header, layout->at.size);
    blob->name = hotspot_u64(header, layout->at.name);
    blob->frame_bytes = words < HOTSPOT_MAX_FRAME_BYTES / 8 ? words * 8 : 0;
    blob->is_nmethod = hotspot_u16(header, layout->at.header_size) == layout->nmethod_bytes;
    if (blob->is_nmethod)
        hotspot_parse_nmethod(layout, header, blob);
    return hotspot_holds(&blob->extent, address);
}
