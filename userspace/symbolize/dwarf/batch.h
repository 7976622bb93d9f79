/* What DWARF says about a batch of addresses. It holds no pointer into the file. */
#pragma once

#include "base/intern.h"
#include "base/u64_list.h"

#include <string.h>

struct source_position {
    const char *file; /* NULL where unknown */
    uint32_t line;
    uint32_t column;
    uint32_t discriminator;
};

/* A function, or one inlined call of it. */
struct source_scope {
    const char *name; /* mangled where DWARF has that; NULL where unknown */
    uint32_t start_line;
    uint32_t caller; /* the scope that it is inlined into, or 0 */
    struct source_position call;
};

struct source_place {
    uint64_t unit;  /* the offset of the unit that holds the address, plus one; or 0 */
    uint32_t scope; /* the innermost, or 0 */
    struct source_position position;
};

struct source_batch {
    const struct u64_list *addresses; /* sorted; borrowed */
    struct source_place *places;      /* one for each address */
    VEC(struct source_scope) scopes;  /* the first is not used */
    struct intern strings;
};

static inline const char *source_batch_keep(struct source_batch *batch, const char *text)
{
    uint32_t number = intern_add(&batch->strings, text, strlen(text) + 1);

    return (const char *)intern_get(&batch->strings, number).data;
}

/* `place` points to that of each address in [start, end) in turn. */
#define SOURCE_BATCH_FOR_RANGE(place, batch, start, end)                                           \
    for (struct source_place *place =                                                              \
             (batch)->places + u64_list_lower_bound((batch)->addresses, start);                    \
         place < (batch)->places + (batch)->addresses->len &&                                      \
         (batch)->addresses->items[place - (batch)->places] < (end);                               \
         place++)
