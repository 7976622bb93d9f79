#include "capture/sources/heap/heap_ranges.h"

#include <search.h>
#include <stdlib.h>
#include <sys/param.h>

/* More threads than this are in mremap at once only if their ends were never told. */
#define MAX_LIFTED 1024

/* Ranges that overlap are equal, so a search finds one that reaches into the key. */
static int compare_ranges(const void *a, const void *b)
{
    const struct heap_range *first = a, *second = b;

    return (first->start >= second->end) - (first->end <= second->start);
}

/* Returns the bytes that are not tracked. */
static uint64_t insert(struct heap_ranges *ranges, struct heap_range range, bool has_room)
{
    AUTO_FREE struct heap_range *added = xmemdup(&range, sizeof(range));

    if (!has_room || !tsearch(added, &ranges->mapped, compare_ranges))
        return range.end - range.start;
    added = NULL;
    ranges->count++;
    return 0;
}

struct unmapped {
    struct heap_range lowest; /* that was cut into; without a site if none was */
    uint64_t untracked_bytes;
};

/* Parts below `start` and from `end` on stay. */
static struct unmapped unmap(struct heap_ranges *ranges, uint64_t start, uint64_t end,
                             bool has_room)
{
    const struct heap_range hole = {.start = start, .end = end};
    struct unmapped out = {0};

    for (struct heap_range **node; (node = tfind(&hole, &ranges->mapped, compare_ranges));) {
        struct heap_range *range = *node, rest = *range;

        if (!out.lowest.site || range->start < out.lowest.start)
            out.lowest = *range;
        if (range->start < start) {
            range->end = start;
            rest.start = end;
            if (rest.end > end)
                out.untracked_bytes = insert(ranges, rest, has_room);
        } else if (range->end > end) {
            range->start = end;
        } else {
            tdelete(range, &ranges->mapped, compare_ranges);
            free(range);
            ranges->count--;
        }
    }
    return out;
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
    struct unmapped unmapped = unmap(ranges, record->start, roundup(end, page_bytes), has_room);
    struct heap_range cut = unmapped.lowest;

    if (record->change == HEAP_RANGE_LIFT) {
        if (cut.site && ranges->lifted.len < MAX_LIFTED)
            VEC_PUSH(&ranges->lifted, {record->start, end, cut.site, cut.mapping, record->thread});
        return unmapped.untracked_bytes;
    }
    if (record->change == HEAP_RANGE_MAP)
        range = (struct heap_range){record->start, end, record->site, ++ranges->mapping_count, 0};
    if (!range.site)
        return unmapped.untracked_bytes;
    if (record->bytes > range.end - range.start)
        heap_reading_add(
            &ranges->growth,
            &(struct heap_holding){.site = range.site,
                                   .grown_bytes = record->bytes - (range.end - range.start)});
    range.start = record->start;
    range.end = end;
    return unmapped.untracked_bytes + insert(ranges, range, has_room);
}

struct reader {
    const struct heap_holding *owner;
    struct u64_map counted; /* the mappings */
    struct heap_reading *out;
};

static void read_range(struct reader *reader, const struct heap_range *range)
{
    struct heap_holding holding = *reader->owner;

    holding.site = range->site;
    holding.bytes = range->end - range->start;
    holding.objects = u64_map_put(&reader->counted, range->mapping, reader) ? 0 : HEAP_ONE_OBJECT;
    heap_reading_add(reader->out, &holding);
}

static void read_node(const void *node, VISIT visit, void *reader)
{
    if (visit == postorder || visit == leaf)
        read_range(reader, *(const struct heap_range *const *)node);
}

void heap_ranges_read(struct heap_ranges *ranges, const struct heap_holding *owner,
                      struct heap_reading *out)
{
    struct reader reader = {.owner = owner, .out = out};

    twalk_r(ranges->mapped, read_node, &reader);
    VEC_FOR_EACH(range, &ranges->lifted)
        read_range(&reader, range);
    u64_map_free(&reader.counted);
    VEC_FOR_EACH(growth, &ranges->growth.holdings) {
        struct heap_holding holding = *owner;

        holding.site = growth->site;
        holding.grown_bytes = growth->grown_bytes;
        heap_reading_add(out, &holding);
    }
    if (!out->is_glance)
        heap_reading_free(&ranges->growth);
}

uint64_t heap_ranges_forget(struct heap_ranges *ranges)
{
    uint64_t bytes = 0;

    while (ranges->mapped) {
        struct heap_range *range = *(struct heap_range **)ranges->mapped;

        bytes += range->end - range->start;
        tdelete(range, &ranges->mapped, compare_ranges);
        free(range);
    }
    ranges->count = 0;
    VEC_FREE(&ranges->lifted);
    return bytes;
}

void heap_ranges_free(struct heap_ranges *ranges)
{
    heap_ranges_forget(ranges);
    heap_reading_free(&ranges->growth);
}
