/* A list of 64-bit numbers, for sorted batches of addresses and offsets. */
#pragma once

#include <stdint.h>

#include "base/vec.h"

struct u64_list {
    uint64_t *items;
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

/* Sorts the list, and keeps each number once. */
void u64_list_sort_unique(struct u64_list *list);

/* In a sorted list, the index of the first number that is at least `value`, or the length. */
size_t u64_list_lower_bound(const struct u64_list *list, uint64_t value);
