/* The frames of each chain that the sampler has sent in the current epoch, by its hash. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/u64_map.h"
#include "capture/chain.h"

/* A zeroed one is empty. */
struct chain_store {
    struct u64_map by_hash;
    size_t bytes;
};

void chain_store_add(struct chain_store *store, const struct chain_record *record,
                     struct chain chain);

/* Hash 0 is the empty chain. The frames are valid until their epoch is dropped. */
bool chain_store_find(const struct chain_store *store, uint64_t hash, struct chain *out);
bool chain_store_find_runtime(const struct chain_store *store, uint64_t hash,
                              struct runtime_chain *out);

void chain_store_drop_other_epochs(struct chain_store *store, uint32_t epoch);
void chain_store_free(struct chain_store *store);
