#include "process/address_space.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

bool code_region_has_file(const struct code_region *region)
{
    /* A JIT compiler that writes its code through a second mapping. */
    if (region->is_shared && text_starts_with(region->name, "/memfd:"))
        return false;
    return region->inode.number || !strcmp(region->name, "[vdso]");
}

static struct mapping *mapping_new(const struct code_region *region, uint64_t mapped_ns)
{
    struct mapping *mapping = xcalloc(1, sizeof(*mapping));

    *mapping = (struct mapping){.region = *region, .mapped_ns = mapped_ns, .users = 1};
    mapping->region.name = xstrdup(region->name);
    return mapping;
}

void mapping_set_file(struct mapping *mapping, struct object_file *file)
{
    if (mapping->file && mapping->file != file && mapping->file->holder == mapping)
        mapping->file->holder = NULL;
    object_file_release(mapping->file);
    mapping->file = file;
}

static void mapping_free(struct mapping *mapping)
{
    mapping_set_file(mapping, NULL);
    free((char *)mapping->region.name);
    free(mapping);
}

void mapping_release(struct mapping *mapping)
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

/* The first current range that overlaps these addresses, or NULL. */
static struct mapped_range *first_within(const struct address_space *space, uint64_t start,
                                         uint64_t end)
{
    struct mapped_range *range = range_set_from(&space->current, start);

    return range && start < end && range->start < end ? range : NULL;
}

static const struct mapped_range *find_current(const struct address_space *space, uint64_t address)
{
    return first_within(space, address, address + 1);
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
    struct range_set shared = space->current;

    if (!stop_sharing(space))
        return;
    space->current = (struct range_set){0};
    RANGE_SET_FOR_EACH(range, &shared) {
        range->mapping->users++;
        range_set_insert(&space->current, *range);
    }
}

/* Makes `address` a border between ranges. */
static void split_at(struct range_set *ranges, uint64_t address)
{
    struct mapped_range *lower = range_set_from(ranges, address);

    if (!lower || lower->start >= address)
        return;

    struct mapped_range upper = *lower;

    upper.start = lower->end = address;
    upper.mapping->users++;
    range_set_insert(ranges, upper);
}

/* `is_event`: a snapshot that was taken after this event already showed its result, so what that
 * snapshot put here was never there before. */
static void retire(struct address_space *space, uint64_t start, uint64_t end, uint64_t time_ns,
                   bool is_event)
{
    if (!first_within(space, start, end))
        return;
    prepare_change(space);
    split_at(&space->current, start);
    split_at(&space->current, end);
    for (const struct mapped_range *first; (first = first_within(space, start, end));) {
        struct mapped_range range = range_set_remove(&space->current, first->start);

        range.died_ns = time_ns;
        if (is_event && range.snapshot_ns > time_ns)
            mapping_release(range.mapping);
        else
            VEC_PUSH(&space->history, range);
    }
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
    range.mapping->may_be_moved = !snapshot_ns && range.mapping->replaces_code &&
                                  code_region_is_anonymous(region) && !region->is_shared;
    range_set_insert(&space->current, range);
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
    size_t history_len = space->history.len;
    uint64_t born_ns = 0;

    VEC_FOR_EACH(range, &space->history) {
        if (range->start < region->end && region->start < range->end)
            born_ns = MAX(born_ns, range->died_ns);
    }

    const struct mapped_range *first = first_within(space, region->start, region->end);

    /* Code that was moved has been the file's since its event. */
    if (first && region->is_moved && first->mapping->may_be_moved &&
        first->start <= region->start && region->end <= first->end)
        doubt_since_ns = born_ns = first->born_ns;
    else if (first)
        born_ns = now_ns;
    place(space, region, born_ns, now_ns);
    for (size_t i = history_len; i < space->history.len; i++) {
        struct mapped_range *replaced = &space->history.items[i];

        if (replaced->born_ns < doubt_since_ns ||
            (born_ns == replaced->born_ns && region->is_moved))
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
    for (struct mapped_range *range = range_set_from(&space->current, 0); range;) {
        uint64_t end = range->end;

        if (range->snapshot_ns > time_ns)
            mapping_release(range_set_remove(&space->current, range->start).mapping);
        range = range_set_from(&space->current, end);
    }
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

void address_space_free(struct address_space *space)
{
    if (stop_sharing(space))
        space->current = (struct range_set){0};
    RANGE_SET_FOR_EACH(range, &space->current)
        mapping_release(range->mapping);
    range_set_free(&space->current);
    VEC_FOR_EACH(range, &space->history)
        mapping_release(range->mapping);
    VEC_FREE(&space->history);
}
