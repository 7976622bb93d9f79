#include "process/address_space.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

bool code_region_has_file(const struct code_region *region)
{
    return region->inode.number || !strcmp(region->name, "[vdso]");
}

static struct mapping *mapping_new(const struct code_region *region, uint64_t mapped_ns)
{
    struct mapping *mapping = xcalloc(1, sizeof(*mapping));

    *mapping = (struct mapping){.region = *region, .mapped_ns = mapped_ns, .users = 1};
    mapping->region.name = xstrdup(region->name);
    return mapping;
}

static void mapping_free(struct mapping *mapping)
{
    object_file_release(mapping->file);
    free((char *)mapping->region.name);
    free(mapping);
}

static void mapping_release(struct mapping *mapping)
{
    if (--mapping->users)
        return;
    if (mapping->stand_in)
        mapping_free(mapping->stand_in);
    mapping_free(mapping);
}

struct mapping *mapping_stand_in(struct mapping *mapping, struct object_files *files)
{
    if (!mapping->stand_in) {
        mapping->stand_in = mapping_new(&mapping->region, mapping->mapped_ns);
        mapping->stand_in->file = object_files_stand_in(files, &mapping->region);
        mapping->stand_in->opened_for = mapping->opened_for;
        mapping->stand_in->is_main_program = mapping->is_main_program;
    }
    return mapping->stand_in;
}

/* The index of the first range that ends after `address`. */
static size_t first_ending_after(const struct mapped_ranges *ranges, uint64_t address)
{
    size_t low = 0;
    size_t high = ranges->len;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (ranges->items[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const struct mapped_range *find_current(const struct address_space *space, uint64_t address)
{
    size_t index = first_ending_after(&space->current, address);

    if (index == space->current.len || space->current.items[index].start > address)
        return NULL;
    return &space->current.items[index];
}

const struct mapped_range *address_space_find(const struct address_space *space, uint64_t address,
                                              uint64_t time_ns)
{
    const struct mapped_range *found = find_current(space, address);

    if (found && found->born_ns <= time_ns)
        return found;
    found = NULL;
    VEC_FOR_EACH(range, &space->history) {
        if (range->start <= address && address < range->end && range->born_ns <= time_ns &&
            time_ns < range->died_ns && (!found || range->born_ns >= found->born_ns))
            found = range;
    }
    return found;
}

/* Returns whether others still use the current ranges. */
static bool stop_sharing(struct address_space *space)
{
    uint32_t *sharers = TAKE(space->current_sharers);

    if (sharers && --*sharers)
        return true;
    free(sharers);
    return false;
}

static void prepare_change(struct address_space *space)
{
    struct mapped_ranges shared = space->current;

    if (!stop_sharing(space))
        return;
    space->current = (struct mapped_ranges){0};
    VEC_APPEND(&space->current, shared.items, shared.len);
    VEC_FOR_EACH(range, &space->current)
        range->mapping->users++;
}

static void insert_at(struct mapped_ranges *ranges, size_t index, struct mapped_range range)
{
    VEC_RESERVE(ranges, 1);
    memmove(ranges->items + index + 1, ranges->items + index,
            (ranges->len - index) * sizeof(range));
    ranges->items[index] = range;
    ranges->len++;
}

/* Makes `address` a border between ranges. Returns the index of the first range from there on. */
static size_t split_at(struct mapped_ranges *ranges, uint64_t address)
{
    size_t index = first_ending_after(ranges, address);

    if (index == ranges->len || ranges->items[index].start >= address)
        return index;

    struct mapped_range upper = ranges->items[index];

    upper.start = address;
    upper.mapping->users++;
    ranges->items[index].end = address;
    insert_at(ranges, index + 1, upper);
    return index + 1;
}

/* `is_event`: a snapshot that was taken after this event already showed its result, so what that
 * snapshot put here was never there before. */
static void retire(struct address_space *space, uint64_t start, uint64_t end, uint64_t time_ns,
                   bool is_event)
{
    struct mapped_ranges *ranges = &space->current;
    size_t first = first_ending_after(ranges, start);

    if (start >= end || first == ranges->len || ranges->items[first].start >= end)
        return;
    prepare_change(space);
    first = split_at(ranges, start);

    size_t last = split_at(ranges, end);

    for (size_t i = first; i < last; i++) {
        struct mapped_range range = ranges->items[i];

        range.died_ns = time_ns;
        if (is_event && range.snapshot_ns > time_ns)
            mapping_release(range.mapping);
        else
            VEC_PUSH(&space->history, range);
    }
    memmove(ranges->items + first, ranges->items + last,
            (ranges->len - last) * sizeof(*ranges->items));
    ranges->len -= last - first;
}

static struct mapping *place(struct address_space *space, const struct code_region *region,
                             uint64_t born_ns, uint64_t snapshot_ns)
{
    struct mapped_range range = {
        .start = region->start,
        .end = region->end,
        .born_ns = born_ns,
        .died_ns = UINT64_MAX,
        .snapshot_ns = snapshot_ns,
        .mapping = mapping_new(region, snapshot_ns ? 0 : born_ns),
    };

    size_t history_len = space->history.len;

    prepare_change(space);
    retire(space, region->start, region->end, born_ns, !snapshot_ns);
    for (size_t i = history_len; i < space->history.len; i++) {
        range.mapping->replaces_code |=
            code_region_has_file(region) ||
            code_region_has_file(&space->history.items[i].mapping->region);
    }
    insert_at(&space->current, first_ending_after(&space->current, region->start), range);
    return range.mapping;
}

/* Devices are not compared: on overlayfs, events and /proc give different ones. */
static bool shows_same_bytes(const struct mapping *mapping, const struct code_region *region)
{
    if (!code_region_has_file(region))
        return !code_region_has_file(&mapping->region);
    return code_region_has_file(&mapping->region) &&
           (uint32_t)mapping->region.inode.number == (uint32_t)region->inode.number &&
           mapping_file_offset(mapping, region->start) == region->file_offset;
}

/* Whether current ranges already show all of `region`. */
static bool is_mapped_so(const struct address_space *space, const struct code_region *region)
{
    for (uint64_t address = region->start; address < region->end;) {
        const struct mapped_range *range = find_current(space, address);

        if (!range || !shows_same_bytes(range->mapping, region))
            return false;
        address = range->end;
    }
    return true;
}

struct mapping *address_space_map(struct address_space *space, const struct code_region *region,
                                  uint64_t time_ns)
{
    /* A JIT compiler reports the same memory again with each mprotect. A file always counts as
     * new, because it may have been rewritten; so does kernel code, which has only a name. */
    bool is_anonymous = !code_region_has_file(region) && region->start <= INT64_MAX;

    if (region->start >= region->end || (is_anonymous && is_mapped_so(space, region)))
        return NULL;
    return place(space, region, time_ns, 0);
}

void address_space_unmap(struct address_space *space, uint64_t start, uint64_t end,
                         uint64_t time_ns)
{
    retire(space, start, end, time_ns, true);
}

void address_space_add_past(struct address_space *space, const struct code_region *region,
                            uint64_t time_ns)
{
    VEC_PUSH(&space->history, {.start = region->start,
                               .end = region->end,
                               .died_ns = time_ns,
                               .mapping = mapping_new(region, 0)});
}

/* Places a region that only /proc knows of. Where nothing else was ever seen, any sample at its
 * addresses must be its own. Where events may have been lost, those that fall between the old code
 * and the new belong to neither. */
static void place_snapshot(struct address_space *space, const struct code_region *region,
                           uint64_t doubt_since_ns, uint64_t now_ns)
{
    const struct mapped_ranges *ranges = &space->current;
    size_t history_len = space->history.len;
    uint64_t born_ns = 0;

    VEC_FOR_EACH(range, &space->history) {
        if (range->start < region->end && region->start < range->end)
            born_ns = MAX(born_ns, range->died_ns);
    }

    size_t first = first_ending_after(ranges, region->start);

    if (first < ranges->len && ranges->items[first].start < region->end)
        born_ns = now_ns;
    place(space, region, born_ns, now_ns);
    for (size_t i = history_len; i < space->history.len; i++) {
        struct mapped_range *replaced = &space->history.items[i];

        if (replaced->born_ns < doubt_since_ns)
            replaced->died_ns = MIN(doubt_since_ns, now_ns);
    }
}

void address_space_reconcile(struct address_space *space, const struct code_region *regions,
                             size_t count, uint64_t doubt_since_ns, uint64_t now_ns)
{
    uint64_t gap_start = 0;

    for (const struct code_region *region = regions; region < regions + count; region++) {
        if (region->start < gap_start || region->start >= region->end)
            continue; /* the process changed its mappings while we read them */
        if (!is_mapped_so(space, region))
            place_snapshot(space, region, doubt_since_ns, now_ns);
        retire(space, gap_start, region->start, now_ns, false);
        gap_start = region->end;
    }
    retire(space, gap_start, UINT64_MAX, now_ns, false);
}

static void drop_ranges(struct mapped_ranges *ranges, uint64_t snapshot_after_ns,
                        uint64_t died_before_ns)
{
    size_t kept = 0;

    VEC_FOR_EACH(range, ranges) {
        if (range->snapshot_ns > snapshot_after_ns || range->died_ns < died_before_ns)
            mapping_release(range->mapping);
        else
            ranges->items[kept++] = *range;
    }
    ranges->len = kept;
}

void address_space_drop_snapshots_after(struct address_space *space, uint64_t time_ns)
{
    prepare_change(space);
    drop_ranges(&space->current, time_ns, 0);
    drop_ranges(&space->history, time_ns, 0);
}

void address_space_forget_before(struct address_space *space, uint64_t time_ns)
{
    drop_ranges(&space->history, UINT64_MAX, time_ns);
}

void address_space_fork(struct address_space *child, struct address_space *parent)
{
    if (!parent->current_sharers)
        parent->current_sharers = xmemdup(&(uint32_t){1}, sizeof(uint32_t));
    ++*parent->current_sharers;
    child->current = parent->current;
    child->current_sharers = parent->current_sharers;
}

static void free_ranges(struct mapped_ranges *ranges)
{
    VEC_FOR_EACH(range, ranges)
        mapping_release(range->mapping);
    VEC_FREE(ranges);
}

void address_space_free(struct address_space *space)
{
    if (stop_sharing(space))
        space->current = (struct mapped_ranges){0};
    free_ranges(&space->current);
    free_ranges(&space->history);
}
