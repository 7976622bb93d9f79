#include "capture/bpf/chain_store.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

#define OVERHEAD_BYTES 48 /* of the allocator and the table, for one chain */

struct stored_chain {
    uint32_t epoch;
    uint32_t len;
    uint64_t frames[];
};

struct epoch_filter {
    struct chain_store *store;
    uint32_t epoch;
};

static size_t cost_bytes(size_t len)
{
    return OVERHEAD_BYTES + len * sizeof(uint64_t);
}

void chain_store_add(struct chain_store *store, const struct chain_record *record,
                     struct chain chain)
{
    if (u64_map_get(&store->by_hash, record->hash))
        return;

    struct stored_chain *stored = xcalloc(1, sizeof(*stored) + chain.len * sizeof(uint64_t));

    stored->epoch = record->epoch;
    stored->len = (uint32_t)chain.len;
    memcpy(stored->frames, chain.frames, chain.len * sizeof(uint64_t));
    u64_map_put(&store->by_hash, record->hash, stored);
    store->bytes += cost_bytes(chain.len);
}

bool chain_store_find(const struct chain_store *store, uint64_t hash, struct chain *out)
{
    const struct stored_chain *stored = hash ? u64_map_get(&store->by_hash, hash) : NULL;

    *out = stored ? (struct chain){stored->frames, stored->len} : (struct chain){0};
    return stored || !hash;
}

bool chain_store_find_runtime(const struct chain_store *store, uint64_t hash,
                              struct runtime_chain *out)
{
    struct chain words;
    bool is_found = chain_store_find(store, hash, &words);

    *out = (struct runtime_chain){(const struct runtime_frame *)words.frames,
                                  words.len * sizeof(uint64_t) / sizeof(struct runtime_frame)};
    return is_found;
}

static bool keep_epoch(void *value, void *context)
{
    struct stored_chain *stored = value;
    struct epoch_filter *filter = context;

    if (stored->epoch == filter->epoch)
        return true;
    filter->store->bytes -= cost_bytes(stored->len);
    free(stored);
    return false;
}

void chain_store_drop_other_epochs(struct chain_store *store, uint32_t epoch)
{
    u64_map_retain(&store->by_hash, keep_epoch, &(struct epoch_filter){store, epoch});
}

void chain_store_free(struct chain_store *store)
{
    U64_MAP_FOR_EACH(slot, &store->by_hash)
        free(slot->value);
    u64_map_free(&store->by_hash);
    store->bytes = 0;
}
