#include "base/vec.h"

#include <stdlib.h>

void *vec_grow(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    if (items && needed <= *capacity)
        return items;

    size_t grown = *capacity + *capacity / 2 + 4;

    *capacity = grown > needed ? grown : needed;
    return xreallocarray(items, *capacity, item_size);
}

void vec_sort(void *items, size_t len, size_t item_size, int (*compare)(const void *, const void *))
{
    if (len > 1)
        qsort(items, len, item_size, compare);
}
