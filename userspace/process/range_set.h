/* Address ranges without overlap, in order. They are kept in short sorted blocks, so that a change
 * moves few of them, however many there are. */
#pragma once

#include <stdint.h>

#include "base/vec.h"

struct mapping;

/* What later mappings have left of one. */
struct mapped_range {
    uint64_t start;
    uint64_t end;
    uint64_t born_ns;
    uint64_t died_ns;
    uint64_t snapshot_ns; /* when /proc showed it, or 0 where an event did */
    struct mapping *mapping;
};

struct mapped_ranges {
    struct mapped_range *items;
    size_t len;
    size_t capacity;
};

/* A zeroed one is empty. */
struct range_set {
    VEC(struct mapped_ranges) blocks; /* none is empty */
    size_t len;
};

#define RANGE_SET_FOR_EACH(range, set)                                                             \
    for (struct mapped_range *range = range_set_from(set, 0); range;                               \
         range = range_set_from(set, range->end))

/* The first range that ends after `address`, or NULL. Valid until the next insertion or removal. */
struct mapped_range *range_set_from(const struct range_set *set, uint64_t address);

/* `range` is not empty, and overlaps no other. */
void range_set_insert(struct range_set *set, struct mapped_range range);

/* Removes the range that starts at `start`, and returns it. */
struct mapped_range range_set_remove(struct range_set *set, uint64_t start);

void range_set_free(struct range_set *set);
