/* Lists of KEY=VALUE settings, such as labels and headers. */
#pragma once

#include "base/vec.h"

struct pair {
    char *key;
    char *value;
};

/* Owns its strings. The VEC_ macros work on it. */
struct pairs {
    struct pair *items;
    size_t len;
    size_t capacity;
};

/* Copies both, in place of a pair with the same key. */
void pairs_set(struct pairs *pairs, const char *key, const char *value);

/* Sets each pair of `from`. */
void pairs_copy(struct pairs *to, const struct pairs *from);

/* NULL where there is no such key. */
const char *pairs_get(const struct pairs *pairs, const char *key);

void pairs_free(struct pairs *pairs);
