/* The names behind container IDs and pod UIDs. What has gone stays a while, for late samples. */
#pragma once

#include "base/clock.h"
#include "base/u64_map.h"

#define PODS_TABLE_MAX_ENTRIES 8192
#define PODS_TABLE_MEMORY_NS (300 * NS_PER_SECOND)
#define POD_NAME_MAX_BYTES 253

struct pod_names {
    const char *uid;
    const char *namespace;
    const char *pod;
    const char *container; /* NULL where the key is a pod's */
};

/* A zeroed one is empty. */
struct pods_table {
    struct u64_map by_key;
    uint64_t lists_begun;
};

/* Copies everything. Ignores names that are missing or too long, and a key that finds no room. */
void pods_table_put(struct pods_table *table, const char *key, const struct pod_names *names);

/* NULL for an unknown key. Valid until the table changes. */
const struct pod_names *pods_table_find(const struct pods_table *table, const char *key);

/* Marks the entries of one pod as gone, until they are put again. */
void pods_table_retire(struct pods_table *table, const char *uid, uint64_t now_ns);

/* What is not put between these two is gone. A list that never ends takes nothing away. */
void pods_table_begin_list(struct pods_table *table);
void pods_table_end_list(struct pods_table *table, uint64_t now_ns);

/* Forgets what has been gone for PODS_TABLE_MEMORY_NS. */
void pods_table_sweep(struct pods_table *table, uint64_t now_ns);

/* Of those that are not gone. */
uint64_t pods_table_container_count(const struct pods_table *table);

void pods_table_free(struct pods_table *table);
