#include "base/intern.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/hash.h"

#define BLOCK_MIN_BYTES (1 * KIB)
#define BLOCK_MAX_BYTES (64 * KIB)

static uint32_t *probe(const struct intern *table, const void *key, size_t len, uint32_t hash)
{
    size_t mask = table->slot_count - 1;

    for (size_t index = hash & mask;; index = (index + 1) & mask) {
        uint32_t *slot = &table->slots[index];

        if (!*slot)
            return slot;

        const struct intern_entry *entry = &table->entries.items[*slot - 1];

        if (entry->hash == hash && entry->len == len && (!len || !memcmp(entry->data, key, len)))
            return slot;
    }
}

static void grow_slots(struct intern *table)
{
    free(table->slots);
    table->slot_count = table->slot_count ? table->slot_count * 2 : 16;
    table->slots = xcalloc(table->slot_count, sizeof(*table->slots));
    for (uint32_t number = 0; number < intern_count(table); number++) {
        size_t index = table->entries.items[number].hash & (table->slot_count - 1);

        while (table->slots[index])
            index = (index + 1) & (table->slot_count - 1);
        table->slots[index] = number + 1;
    }
}

static const uint8_t *store(struct intern *table, const void *key, size_t len)
{
    size_t alignment = (size_t)1 << __builtin_ctzl(len | sizeof(uint64_t));
    size_t padding = -(uintptr_t)table->spare & (alignment - 1);

    if (!table->spare || padding + len > table->spare_len) {
        table->spare_len = MAX(len, MIN(table->block_bytes + BLOCK_MIN_BYTES, BLOCK_MAX_BYTES));
        table->spare = xreallocarray(NULL, table->spare_len, 1);
        table->block_bytes += table->spare_len;
        VEC_PUSH(&table->blocks, table->spare);
        padding = 0;
    }

    uint8_t *copy = table->spare + padding;

    table->spare += padding + len;
    table->spare_len -= padding + len;
    return len ? memcpy(copy, key, len) : copy;
}

uint32_t intern_add(struct intern *table, const void *key, size_t len)
{
    if (table->entries.len >= table->slot_count / 2)
        grow_slots(table);

    uint32_t hash = (uint32_t)hash_bytes(key, len);
    uint32_t *slot = probe(table, key, len, hash);

    if (!*slot) {
        VEC_PUSH(&table->entries, {store(table, key, len), (uint32_t)len, hash});
        *slot = intern_count(table);
    }
    return *slot - 1;
}

bool intern_find(const struct intern *table, const void *key, size_t len, uint32_t *number)
{
    uint32_t slot = table->slots ? *probe(table, key, len, (uint32_t)hash_bytes(key, len)) : 0;

    if (slot)
        *number = slot - 1;
    return slot != 0;
}

size_t intern_memory_bytes(const struct intern *table)
{
    return table->block_bytes + table->entries.capacity * sizeof(struct intern_entry) +
           table->slot_count * sizeof(*table->slots);
}

void intern_free(struct intern *table)
{
    VEC_FOR_EACH(block, &table->blocks)
        free(*block);
    VEC_FREE(&table->blocks);
    VEC_FREE(&table->entries);
    free(table->slots);
    *table = (struct intern){0};
}
