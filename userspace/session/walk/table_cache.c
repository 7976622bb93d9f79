#include "session/walk/table_cache.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "abi/sample.h"
#include "base/u64_map.h"
#include "symbolize/table_reader.h"

#define CACHE_MAX_BYTES (4 * MIB)
#define ENTRY_OVERHEAD_BYTES 128
#define OFFSET_LIMIT (UINT64_C(1) << POSITION_OFFSET_BITS)
#define FORGET_MAX_BYTES MIN(OFFSET_LIMIT, 256 * MIB) /* tables beyond that just age */

struct table_cache {
    struct table_reader *reader;
    struct u64_map by_chunk;
    size_t bytes;
    size_t queued;
    uint64_t use_clock;
    void (*on_table)(void *context, uint64_t chunk);
    void *context;
};

static bool is_jit_memory(const struct mapping *mapping)
{
    const struct code_region *region = &mapping->region;

    if (mapping->may_be_moved)
        return false;
    /* The kernel's own pages of code keep no frames. */
    if (!code_region_has_file(region))
        return strncmp(region->name, "[uprobes", strlen("[uprobes")) != 0 &&
               strcmp(region->name, "[vsyscall]") != 0;
    if (!mapping->file)
        return mapping->opened_for; /* and found not to be ELF */
    /* Loaders map libraries privately. */
    return mapping->file->is_missing && (region->is_shared || code_region_is_anonymous(region));
}

uint64_t mapping_position_bias(const struct mapping *mapping)
{
    const struct code_region *region = &mapping->region;

    if (is_jit_memory(mapping))
        return BIAS_JIT;
    if (!mapping->file || mapping->file->is_missing || region->file_offset >= OFFSET_LIMIT ||
        region->end - region->start > OFFSET_LIMIT - region->file_offset)
        return BIAS_UNREAD;
    return (mapping->file->id << POSITION_OFFSET_BITS) + region->file_offset - region->start;
}

struct table_cache *table_cache_new(struct event_base *loop, const struct symbolizer_config *config,
                                    void (*on_table)(void *context, uint64_t chunk), void *context)
{
    struct table_cache *cache = xcalloc(1, sizeof(*cache));

    *cache = (struct table_cache){
        .reader = table_reader_new(loop, config), .on_table = on_table, .context = context};
    return cache;
}

static void free_entry(struct cached_table *entry)
{
    object_file_release(entry->file);
    free(entry->table);
    free(entry);
}

void table_cache_free(struct table_cache *cache)
{
    if (!cache)
        return;
    table_reader_free(cache->reader);
    U64_MAP_FOR_EACH(slot, &cache->by_chunk)
        free_entry(slot->value);
    u64_map_free(&cache->by_chunk);
    free(cache);
}

static size_t cost_bytes(const struct cached_table *entry)
{
    return ENTRY_OVERHEAD_BYTES + unwind_table_bytes(entry->table);
}

static void drop(struct table_cache *cache, struct cached_table *entry)
{
    cache->bytes -= cost_bytes(entry);
    u64_map_remove(&cache->by_chunk, entry->chunk);
    free_entry(entry);
}

static int compare_last_use(const void *left, const void *right)
{
    const struct cached_table *const *a = left;
    const struct cached_table *const *b = right;

    return COMPARE((*a)->last_used, (*b)->last_used);
}

/* Frees a quarter at once, so that the sorting is rare. */
static void shrink(struct table_cache *cache)
{
    AUTO_VEC VEC(struct cached_table *) entries = {0};

    U64_MAP_FOR_EACH(slot, &cache->by_chunk) {
        struct cached_table *entry = slot->value;

        if (entry->table)
            VEC_PUSH(&entries, entry);
    }
    VEC_SORT(&entries, compare_last_use);
    for (size_t i = 0; i < entries.len && cache->bytes > CACHE_MAX_BYTES / 4 * 3; i++)
        drop(cache, entries.items[i]);
}

static void on_read(void *context, struct unwind_table *table)
{
    struct cached_table *entry = context;
    struct table_cache *cache = entry->cache;

    entry->is_stand_in = !table;
    entry->table = table ? table : unwind_table_uniform(RULE_CORRUPT);
    cache->queued--;
    object_file_release(TAKE(entry->file));
    cache->bytes += cost_bytes(entry);
    cache->on_table(cache->context, entry->chunk);
    if (entry->is_stand_in)
        drop(cache, entry);
    if (cache->bytes > CACHE_MAX_BYTES)
        shrink(cache);
}

struct cached_table *table_cache_peek(const struct table_cache *cache, uint64_t chunk)
{
    return u64_map_get(&cache->by_chunk, chunk);
}

struct cached_table *table_cache_get(struct table_cache *cache, struct object_file *file,
                                     uint64_t position)
{
    struct cached_table *entry = table_cache_peek(cache, position >> CHUNK_SHIFT);

    if (!entry && cache->queued >= TABLE_CACHE_MAX_QUEUED)
        return NULL;
    if (!entry) {
        struct symbol_source source = {
            .kind = SYMBOL_SOURCE_ELF,
            .file_id = file->id,
            .fd = object_file_contents(file),
            .stamp = object_file_stamp(file),
            .path = file->path,
            .has_root = file->root_fd >= 0,
            .root_fd = file->root_fd,
        };

        entry = xcalloc(1, sizeof(*entry));
        *entry = (struct cached_table){
            .chunk = position >> CHUNK_SHIFT, .cache = cache, .file = object_file_retain(file)};
        u64_map_put(&cache->by_chunk, entry->chunk, entry);
        cache->queued++;
        table_reader_read(cache->reader, &source,
                          (uint32_t)(position % OFFSET_LIMIT >> CHUNK_SHIFT), on_read, entry);
    }
    entry->last_used = ++cache->use_clock;
    return entry;
}

const struct unwind_rule *table_cache_find_rule(struct table_cache *cache,
                                                const struct mapping *mapping, uint64_t address,
                                                uint32_t *reason, uint64_t *awaited_chunk)
{
    static const struct unwind_rule without_table[] = {
        [BIAS_JIT] = {.kind = RULE_NONE}, [BIAS_UNREAD] = {.kind = RULE_UNREAD}};
    uint64_t bias = mapping_position_bias(mapping);

    if (bias <= BIAS_UNREAD)
        return &without_table[bias];

    const struct cached_table *entry = table_cache_get(cache, mapping->file, address + bias);

    if (entry && entry->table)
        return unwind_table_find(entry->table, (uint16_t)(address + bias));
    *reason = entry ? STACK_NEEDS_TABLE : TRUNCATED_NO_TABLE;
    if (entry)
        *awaited_chunk = entry->chunk;
    return NULL;
}

void table_cache_forget(struct table_cache *cache, const struct forgotten_file *file)
{
    uint64_t first = file->id << POSITION_OFFSET_BITS >> CHUNK_SHIFT;

    for (uint64_t i = 0; i << CHUNK_SHIFT < MIN(file->size, FORGET_MAX_BYTES); i++) {
        struct cached_table *entry = table_cache_peek(cache, first + i);

        if (entry && entry->table)
            drop(cache, entry);
    }
}

size_t table_cache_queued(const struct table_cache *cache)
{
    return cache->queued;
}
