#include "capture/sources/heap/heap_ranges.h"

#include <string.h>
#include <sys/param.h>

/* More threads than this are in mremap at once only if their ends were never told. */
#define MAX_LIFTED 1024

/* The index of the highest range that starts below `address`, or the count of ranges. */
static size_t first_below(const struct heap_ranges *ranges, uint64_t address)
{
    size_t low = 0;

    for (size_t high = ranges->mapped.len; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (ranges->mapped.items[middle].start < address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void splice(struct heap_ranges *ranges, size_t from, size_t to,
                   const struct heap_range *added, size_t count)
{
    if (from == to && !count)
        return;
    VEC_RESERVE(&ranges->mapped, count);

    struct heap_range *items = ranges->mapped.items;

    memmove(items + from + count, items + to, (ranges->mapped.len - to) * sizeof(*items));
    memcpy(items + from, added, count * sizeof(*items));
    ranges->mapped.len += count - (to - from);
}

/* Returns the lowest range that it has cut into, or one without a site. Parts below `start` and
 * from `end` on stay. */
static struct heap_range unmap(struct heap_ranges *ranges, uint64_t start, uint64_t end)
{
    const struct heap_range *items = ranges->mapped.items;
    size_t from = first_below(ranges, end);
    size_t to = from;
    struct heap_range rests[2];
    size_t count = 0;

    while (to < ranges->mapped.len && items[to].end > start)
        to++;
    if (to == from)
        return (struct heap_range){0};

    struct heap_range lowest = items[to - 1];

    if (items[from].end > end) {
        rests[count] = items[from];
        rests[count++].start = end;
    }
    if (lowest.start < start) {
        rests[count] = lowest;
        rests[count++].end = start;
    }
    splice(ranges, from, to, rests, count);
    return lowest;
}

static struct heap_range take_lifted(struct heap_ranges *ranges, uint64_t thread)
{
    VEC_FOR_EACH(range, &ranges->lifted) {
        struct heap_range found = *range;

        if (found.thread == thread) {
            *range = ranges->lifted.items[--ranges->lifted.len];
            return found;
        }
    }
    return (struct heap_range){0};
}

uint64_t heap_ranges_apply(struct heap_ranges *ranges, const struct heap_range_record *record,
                           uint64_t page_bytes, bool has_room)
{
    /* The kernel refuses these calls. */
    bool is_valid = record->bytes && record->bytes < HEAP_MAX_WEIGHT &&
                    record->start % page_bytes == 0 && !(record->start >> 63);
    bool is_remap = record->change == HEAP_RANGE_LIFT || record->change == HEAP_RANGE_PLACE;
    struct heap_range range =
        is_remap ? take_lifted(ranges, record->thread) : (struct heap_range){0};

    if (!is_valid)
        return 0;

    uint64_t end = record->start + record->bytes;
    struct heap_range cut = unmap(ranges, record->start, roundup(end, page_bytes));

    if (record->change == HEAP_RANGE_LIFT) {
        if (cut.site && ranges->lifted.len < MAX_LIFTED)
            VEC_PUSH(&ranges->lifted, {record->start, end, cut.site, cut.mapping, record->thread});
        return 0;
    }
    if (record->change == HEAP_RANGE_MAP)
        range = (struct heap_range){record->start, end, record->site, ++ranges->mapping_count, 0};
    if (!range.site)
        return 0;
    if (record->bytes > range.end - range.start)
        heap_reading_add(
            &ranges->growth,
            &(struct heap_holding){.site = range.site,
                                   .grown_bytes = record->bytes - (range.end - range.start)});
    if (!has_room)
        return record->bytes;
    range.start = record->start;
    range.end = end;

    size_t place = first_below(ranges, end);

    splice(ranges, place, place, &range, 1);
    return 0;
}

static void read_range(const struct heap_range *range, struct heap_holding holding,
                       struct u64_map *counted, struct heap_reading *out)
{
    holding.site = range->site;
    holding.bytes = range->end - range->start;
    holding.objects = u64_map_put(counted, range->mapping, counted) ? 0 : HEAP_ONE_OBJECT;
    heap_reading_add(out, &holding);
}

void heap_ranges_read(struct heap_ranges *ranges, const struct heap_holding *owner,
                      struct heap_reading *out)
{
    struct u64_map counted = {0};

    VEC_FOR_EACH(range, &ranges->mapped)
        read_range(range, *owner, &counted, out);
    VEC_FOR_EACH(range, &ranges->lifted)
        read_range(range, *owner, &counted, out);
    u64_map_free(&counted);
    VEC_FOR_EACH(growth, &ranges->growth.holdings) {
        struct heap_holding holding = *owner;

        holding.site = growth->site;
        holding.grown_bytes = growth->grown_bytes;
        heap_reading_add(out, &holding);
    }
    if (!out->is_glance)
        heap_reading_free(&ranges->growth);
}

void heap_ranges_free(struct heap_ranges *ranges)
{
    VEC_FREE(&ranges->mapped);
    VEC_FREE(&ranges->lifted);
    heap_reading_free(&ranges->growth);
}
