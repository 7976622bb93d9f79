/* A hash table from 64-bit keys to pointers that it does not own. A zeroed one is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct u64_map_slot {
    uint64_t key;
    void *value; /* NULL in a free slot */
};

struct u64_map {
    struct u64_map_slot *slots;
    size_t capacity;
    size_t len;
};

/* `slot` points to each used slot in turn. The map must not change meanwhile. */
#define U64_MAP_FOR_EACH(slot, map)                                                                \
    for (struct u64_map_slot *slot = u64_map_next(map, NULL); slot; slot = u64_map_next(map, slot))

void *u64_map_get(const struct u64_map *map, uint64_t key);

/* `value` is not NULL. Returns the value that it replaces, or NULL. */
void *u64_map_put(struct u64_map *map, uint64_t key, void *value);

/* Returns the value that was removed, or NULL. */
void *u64_map_remove(struct u64_map *map, uint64_t key);

/* Calls `keep` once for each value, and removes those for which it returns false. */
void u64_map_retain(struct u64_map *map, bool (*keep)(void *value, void *context), void *context);

struct u64_map_slot *u64_map_next(const struct u64_map *map, struct u64_map_slot *previous);
void u64_map_free(struct u64_map *map);
