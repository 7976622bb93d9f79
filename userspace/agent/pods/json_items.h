/* Cuts a JSON list, {..., "items": [{...}, {...}]}, into its items as its bytes arrive. So memory
 * follows the largest item, and one that cannot be parsed costs only itself. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"

#define JSON_ITEM_MAX_BYTES (4 * MIB)

/* A zeroed one is at the start of a list. */
struct json_items {
    struct bytes envelope; /* all but the items, each of which leaves a 0 */
    struct bytes item;
    size_t depth;
    bool is_in_array; /* the open value at depth 1 is one */
    bool is_in_item;
    bool is_in_string;
    bool is_escaped;
};

/* Calls `take` with each item's text, which is empty for one over JSON_ITEM_MAX_BYTES. Returns
 * false where the envelope has grown past that size. */
bool json_items_feed(struct json_items *list, struct span data,
                     void (*take)(void *context, struct span item), void *context);

/* Zeroes it. */
void json_items_free(struct json_items *list);
