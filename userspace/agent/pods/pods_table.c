#include "agent/pods/pods_table.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/memory.h"

struct entry {
    struct pod_names names;
    uint64_t gone_ns; /* 0 while it is there */
    uint64_t list;    /* the last that had begun when it was put */
    char text[];      /* the key, then the names */
};

static uint64_t hash_of(const char *key)
{
    return hash_bytes(key, strlen(key));
}

static bool is_name(const char *text)
{
    return text && *text && strlen(text) <= POD_NAME_MAX_BYTES;
}

static const char *append(char **end, const char *text)
{
    char *copy = *end;

    *end = stpcpy(copy, text) + 1;
    return copy;
}

static bool keep_unless_gone_by(void *value, void *context)
{
    struct entry *entry = value;

    if (!entry->gone_ns || entry->gone_ns > *(const uint64_t *)context)
        return true;
    free(entry);
    return false;
}

static bool make_room(struct pods_table *table)
{
    uint64_t oldest_ns = UINT64_MAX;

    if (table->by_key.len < PODS_TABLE_MAX_ENTRIES)
        return true;
    U64_MAP_FOR_EACH(slot, &table->by_key) {
        const struct entry *entry = slot->value;

        if (entry->gone_ns && entry->gone_ns < oldest_ns)
            oldest_ns = entry->gone_ns;
    }
    u64_map_retain(&table->by_key, keep_unless_gone_by, &oldest_ns);
    return table->by_key.len < PODS_TABLE_MAX_ENTRIES;
}

void pods_table_put(struct pods_table *table, const char *key, const struct pod_names *names)
{
    const char *container = names->container;

    if (!is_name(key) || !is_name(names->uid) || !is_name(names->namespace) ||
        !is_name(names->pod) || (container && !is_name(container)))
        return;
    if (!pods_table_find(table, key) && !make_room(table))
        return;

    size_t bytes = strlen(key) + 1 + strlen(names->uid) + 1 + strlen(names->namespace) + 1 +
                   strlen(names->pod) + 1 + (container ? strlen(container) + 1 : 0);
    struct entry *entry = xcalloc(1, sizeof(*entry) + bytes);
    char *end = entry->text;

    entry->list = table->lists_begun;
    append(&end, key);
    entry->names.uid = append(&end, names->uid);
    entry->names.namespace = append(&end, names->namespace);
    entry->names.pod = append(&end, names->pod);
    entry->names.container = container ? append(&end, container) : NULL;
    free(u64_map_put(&table->by_key, hash_of(key), entry));
}

const struct pod_names *pods_table_find(const struct pods_table *table, const char *key)
{
    const struct entry *entry = u64_map_get(&table->by_key, hash_of(key));

    return entry && !strcmp(entry->text, key) ? &entry->names : NULL;
}

void pods_table_retire(struct pods_table *table, const char *uid, uint64_t now_ns)
{
    U64_MAP_FOR_EACH(slot, &table->by_key) {
        struct entry *entry = slot->value;

        if (!entry->gone_ns && !strcmp(entry->names.uid, uid))
            entry->gone_ns = now_ns;
    }
}

void pods_table_begin_list(struct pods_table *table)
{
    table->lists_begun++;
}

void pods_table_end_list(struct pods_table *table, uint64_t now_ns)
{
    U64_MAP_FOR_EACH(slot, &table->by_key) {
        struct entry *entry = slot->value;

        if (!entry->gone_ns && entry->list != table->lists_begun)
            entry->gone_ns = now_ns;
    }
}

void pods_table_sweep(struct pods_table *table, uint64_t now_ns)
{
    if (now_ns > PODS_TABLE_MEMORY_NS)
        u64_map_retain(&table->by_key, keep_unless_gone_by,
                       &(uint64_t){now_ns - PODS_TABLE_MEMORY_NS});
}

uint64_t pods_table_container_count(const struct pods_table *table)
{
    uint64_t count = 0;

    U64_MAP_FOR_EACH(slot, &table->by_key) {
        const struct entry *entry = slot->value;

        count += entry->names.container && !entry->gone_ns;
    }
    return count;
}

void pods_table_free(struct pods_table *table)
{
    U64_MAP_FOR_EACH(slot, &table->by_key)
        free(slot->value);
    u64_map_free(&table->by_key);
}
