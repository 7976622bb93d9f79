/* Gives each distinct run of bytes a number: 0, 1, 2... in the order of first sight.
 * A zeroed table is empty. A struct used as a key must have no implicit padding. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/bytes.h"

struct intern_entry {
    const uint8_t *data;
    uint32_t len;
    uint32_t hash;
};

struct intern {
    VEC(struct intern_entry) entries;
    uint32_t *slots; /* a number plus one; 0 is free */
    size_t slot_count;
    VEC(uint8_t *) blocks;
    uint8_t *spare;
    size_t spare_len;
    size_t block_bytes;
};

/* A result equal to the count before the call means that the key is new. */
uint32_t intern_add(struct intern *table, const void *key, size_t len);

bool intern_find(const struct intern *table, const void *key, size_t len, uint32_t *number);

/* The table's copy of a key. It never moves, and is aligned for any field that its length allows.
 */
static inline struct span intern_get(const struct intern *table, uint32_t number)
{
    return (struct span){table->entries.items[number].data, table->entries.items[number].len};
}

static inline uint32_t intern_count(const struct intern *table)
{
    return (uint32_t)table->entries.len;
}

size_t intern_memory_bytes(const struct intern *table);
void intern_free(struct intern *table);
