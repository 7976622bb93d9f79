#include "base/u64_map.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/memory.h"

static size_t home_of(const struct u64_map *map, uint64_t key)
{
    return hash_combine(0, key) & (map->capacity - 1);
}

/* The slot that holds `key`, or the free one where it belongs. */
static struct u64_map_slot *probe(const struct u64_map *map, uint64_t key)
{
    size_t index = home_of(map, key);

    while (map->slots[index].value && map->slots[index].key != key)
        index = (index + 1) & (map->capacity - 1);
    return &map->slots[index];
}

static void rehash(struct u64_map *map, size_t capacity)
{
    struct u64_map old = *map;

    map->slots = xcalloc(capacity, sizeof(*map->slots));
    map->capacity = capacity;
    U64_MAP_FOR_EACH(slot, &old)
        *probe(map, slot->key) = *slot;
    free(old.slots);
}

void *u64_map_get(const struct u64_map *map, uint64_t key)
{
    return map->len ? probe(map, key)->value : NULL;
}

void *u64_map_put(struct u64_map *map, uint64_t key, void *value)
{
    if (map->len >= map->capacity / 4 * 3)
        rehash(map, map->capacity ? map->capacity * 2 : 8);

    struct u64_map_slot *slot = probe(map, key);
    void *replaced = slot->value;

    *slot = (struct u64_map_slot){key, value};
    map->len += !replaced;
    return replaced;
}

/* Frees slot `hole`, and moves back the entries whose probe passed over it. */
static void remove_at(struct u64_map *map, size_t hole)
{
    size_t mask = map->capacity - 1;

    for (size_t next = (hole + 1) & mask; map->slots[next].value; next = (next + 1) & mask) {
        size_t displacement = (next - home_of(map, map->slots[next].key)) & mask;

        if (displacement >= ((next - hole) & mask)) {
            map->slots[hole] = map->slots[next];
            hole = next;
        }
    }
    map->slots[hole].value = NULL;
    map->len--;
}

void *u64_map_remove(struct u64_map *map, uint64_t key)
{
    if (!map->len)
        return NULL;

    struct u64_map_slot *slot = probe(map, key);
    void *removed = slot->value;

    if (removed)
        remove_at(map, (size_t)(slot - map->slots));
    return removed;
}

void u64_map_retain(struct u64_map *map, bool (*keep)(void *value, void *context), void *context)
{
    if (!map->len)
        return;

    /* No entry moves across a free slot, so a pass that starts at one meets each entry once. */
    size_t start = 0;

    while (map->slots[start].value)
        start++;
    for (size_t step = 1; step < map->capacity; step++) {
        size_t index = (start + step) & (map->capacity - 1);

        while (map->slots[index].value && !keep(map->slots[index].value, context))
            remove_at(map, index);
    }
}

struct u64_map_slot *u64_map_next(const struct u64_map *map, struct u64_map_slot *previous)
{
    for (size_t i = previous ? (size_t)(previous - map->slots) + 1 : 0; i < map->capacity; i++) {
        if (map->slots[i].value)
            return &map->slots[i];
    }
    return NULL;
}

void u64_map_free(struct u64_map *map)
{
    free(map->slots);
    *map = (struct u64_map){0};
}
