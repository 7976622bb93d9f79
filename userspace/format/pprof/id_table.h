/* The ids that a file gives its entries. Inline, because every frame of every stack is looked up.
 */
#pragma once

#include <inttypes.h>

#include "base/error.h"
#include "base/u64_map.h"
#include "base/vec.h"

/* From a file's ids to the profile's indexes. */
struct id_table {
    VEC(uint32_t) dense;   /* ids 1, 2, 3... for as long as they came in that order */
    struct u64_map sparse; /* the rest; a value is the index plus one */
};

static inline bool id_find(const struct id_table *table, uint64_t id, uint32_t *index)
{
    if (id - 1 < table->dense.len) {
        *index = table->dense.items[id - 1];
        return true;
    }

    uintptr_t value = (uintptr_t)u64_map_get(&table->sparse, id);

    *index = value ? (uint32_t)value - 1 : 0;
    return value != 0;
}

static inline void id_put(struct id_table *table, uint64_t id, uint32_t index)
{
    if (id == table->dense.len + 1)
        VEC_PUSH(&table->dense, index);
    else
        u64_map_put(&table->sparse, id, (void *)((uintptr_t)index + 1)); // NOLINT(*-int-to-ptr)
}

static inline struct error *id_define(struct id_table *table, uint64_t id, uint32_t index)
{
    uint32_t earlier;

    if (!id)
        return error_new("it has no id");
    if (id_find(table, id, &earlier))
        return error_new("id %" PRIu64 " is used twice", id);
    id_put(table, id, index);
    return NULL;
}

static inline void id_table_free(struct id_table *table)
{
    VEC_FREE(&table->dense);
    u64_map_free(&table->sparse);
}
