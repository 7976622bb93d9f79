/* The times at which each slot of the count map was counted, kept until the slot is drained. */
#pragma once

#include <stdint.h>

#include "base/vec.h"

struct time_list {
    uint64_t *items;
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

/* A zeroed one keeps nothing. */
struct slot_times {
    struct time_list *slots;
    size_t slot_count;
    size_t time_count;
};

void slot_times_init(struct slot_times *times, size_t slot_count);
void slot_times_free(struct slot_times *times);

/* Past a limit the time is dropped, which shows as a slot with fewer times than its count. */
void slot_times_add(struct slot_times *times, size_t slot, uint64_t time_ns);

/* Empties the slot. The caller frees the list. */
struct time_list slot_times_take(struct slot_times *times, size_t slot);
