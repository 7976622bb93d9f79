/* The unwind tables that userspace holds, read on demand and kept within a budget. A file's tables
 * serve every process that maps it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "abi/layout.h"
#include "process/address_space.h"
#include "symbolize/symbolizer.h"
#include "unwind/table.h"

/* Each holds its file open. */
#define TABLE_CACHE_MAX_QUEUED 2048

struct event_base;
struct table_cache;

struct cached_table {
    struct unwind_table *table; /* NULL while it is being read */
    uint64_t chunk;             /* a code position >> CHUNK_SHIFT */
    bool is_stand_in;           /* no worker could read it; the next walk asks again */

    /* For whoever decides what is hot. */
    uint32_t stack_copies;
    bool is_wanted_in_kernel;

    /* Private. */
    struct table_cache *cache;
    struct object_file *file; /* held while it is being read */
    uint64_t last_used;
};

/* Added to an address in the mapping, gives its code position. BIAS_JIT or BIAS_UNREAD where there
 * is no file to read. */
uint64_t mapping_position_bias(const struct mapping *mapping);

/* `on_table` runs from the loop when a table has been read. */
struct table_cache *table_cache_new(struct event_base *loop, const struct symbolizer_config *config,
                                    void (*on_table)(void *context, uint64_t chunk), void *context);
void table_cache_free(struct table_cache *cache);

/* The table at a code position in `file`, which starts being read if it is not here. Entries are
 * valid until the loop's next turn. NULL where too many are being read already. */
struct cached_table *table_cache_get(struct table_cache *cache, struct object_file *file,
                                     uint64_t position);

/* The rule at an address in `mapping`; or NULL, and in `*reason` a truncation or STACK_NEEDS_TABLE.
 * With the latter, `*awaited_chunk` is being read. */
const struct unwind_rule *table_cache_find_rule(struct table_cache *cache,
                                                const struct mapping *mapping, uint64_t address,
                                                uint32_t *reason, uint64_t *awaited_chunk);

/* NULL where it is neither here nor being read. */
struct cached_table *table_cache_peek(const struct table_cache *cache, uint64_t chunk);

void table_cache_forget(struct table_cache *cache, const struct forgotten_file *file);

/* How many tables are being read. */
size_t table_cache_queued(const struct table_cache *cache);
