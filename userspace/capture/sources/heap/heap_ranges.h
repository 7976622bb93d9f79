/* The anonymous mappings of one process image, as munmap and mremap have left them. */
#pragma once

#include "capture/heap_reading.h"

/* What is left of a mapping, or a part of that. */
struct heap_range {
    uint64_t start;
    uint64_t end;
    uint64_t site;
    uint64_t mapping; /* the parts of one mapping share this number */
    uint64_t thread;  /* of a range that mremap has lifted */
};

/* A zeroed one is empty. */
struct heap_ranges {
    void *mapped; /* a tree of tsearch's, whose ranges do not overlap */
    size_t count; /* of those */
    VEC(struct heap_range) lifted;
    struct heap_reading growth; /* only `grown_bytes` */
    uint64_t mapping_count;
};

/* Unless `has_room`, a new mapping is left out, and so is the part above a new hole. Returns the
 * bytes that are not tracked for that. */
uint64_t heap_ranges_apply(struct heap_ranges *ranges, const struct heap_range_record *record,
                           uint64_t page_bytes, bool has_room);

/* Adds the ranges, and their growth since the last reading that was no glance. `owner` gives the
 * process. A mapping is one object, however many parts it has. */
void heap_ranges_read(struct heap_ranges *ranges, const struct heap_holding *owner,
                      struct heap_reading *out);

/* Drops every range, and returns their bytes. */
uint64_t heap_ranges_forget(struct heap_ranges *ranges);

void heap_ranges_free(struct heap_ranges *ranges);
