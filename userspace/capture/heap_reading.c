#include "capture/heap_reading.h"

/* Further sites become site 0, which no sample has. */
#define MAX_HOLDINGS ((size_t)2 * 1024 * 1024)

void heap_reading_add(struct heap_reading *reading, const struct heap_holding *holding)
{
    struct heap_holding added = *holding;
    uintptr_t number = (uintptr_t)u64_map_get(&reading->by_site, added.site);

    if (!number && reading->holdings.len >= MAX_HOLDINGS) {
        added.site = added.pid = 0;
        number = (uintptr_t)u64_map_get(&reading->by_site, 0);
    }
    if (!number) {
        VEC_PUSH(&reading->holdings, added);
        u64_map_put(&reading->by_site, added.site, (void *)(uintptr_t)reading->holdings.len);
        return;
    }

    struct heap_holding *sum = &reading->holdings.items[number - 1];

    sum->objects += added.objects;
    sum->bytes += added.bytes;
    sum->grown_bytes += added.grown_bytes;
}

void heap_reading_free(struct heap_reading *reading)
{
    VEC_FREE(&reading->holdings);
    u64_map_free(&reading->by_site);
    *reading = (struct heap_reading){0};
}
