#include "base/u64_list.h"

static int compare_u64(const void *a, const void *b)
{
    return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

void u64_list_sort_unique(struct u64_list *list)
{
    size_t kept = 0;

    VEC_SORT(list, compare_u64);
    for (size_t i = 0; i < list->len; i++) {
        if (!kept || list->items[i] != list->items[kept - 1])
            list->items[kept++] = list->items[i];
    }
    list->len = kept;
}

size_t u64_list_lower_bound(const struct u64_list *list, uint64_t value)
{
    size_t low = 0;
    size_t high = list->len;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (list->items[middle] < value)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
