/* Reads the dictionaries and tuples of CPython 3.8 to 3.10. Neither checks the object's type, and
 * the process may be changing it, so what comes back is only a list of places to look. */
#pragma once

#include "base/u64_list.h"
#include "runtime/python/object.h"

struct python_entry {
    uint64_t hash;
    uint64_t key;
    uint64_t value; /* or 0, where it was deleted */
};

struct python_entries {
    struct python_entry *items;
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

/* Each fills an empty list, in order and with at most 4,096 items. It stays empty on failure,
 * except for a dict's keys where only its separate values could not be read. */
bool python_read_dict(const struct python_reader *reader, uint64_t address,
                      struct python_entries *out);
void python_read_tuple(const struct python_reader *reader, uint64_t address, struct u64_list *out);

/* The value under a key among the first `count` entries, or 0. */
uint64_t python_find_entry(const struct python_reader *reader, const struct python_entries *entries,
                           size_t count, const char *key);
