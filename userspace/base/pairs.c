#include "base/pairs.h"

#include <stdlib.h>
#include <string.h>

static struct pair *find(const struct pairs *pairs, const char *key)
{
    VEC_FOR_EACH(pair, pairs) {
        if (!strcmp(pair->key, key))
            return pair;
    }
    return NULL;
}

void pairs_set(struct pairs *pairs, const char *key, const char *value)
{
    struct pair *pair = find(pairs, key);
    char *copy = xstrdup(value);

    if (!pair) {
        VEC_PUSH(pairs, {xstrdup(key), copy});
        return;
    }
    free(pair->value);
    pair->value = copy;
}

void pairs_copy(struct pairs *to, const struct pairs *from)
{
    VEC_FOR_EACH(pair, from)
        pairs_set(to, pair->key, pair->value);
}

const char *pairs_get(const struct pairs *pairs, const char *key)
{
    const struct pair *pair = find(pairs, key);

    return pair ? pair->value : NULL;
}

void pairs_free(struct pairs *pairs)
{
    VEC_FOR_EACH(pair, pairs) {
        free(pair->key);
        free(pair->value);
    }
    VEC_FREE(pairs);
}
