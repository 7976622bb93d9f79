#include "symbolize/kernel/kernel_names.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/file.h"
#include "symbolize/named_frames.h"
#include "worker/wire.h"

#define NOTES_PATH "/sys/kernel/notes"
#define PROC_FILE_MAX_BYTES MIB
#define MAX_RANGES 12288 /* about 1.5 MiB */

void kernel_names_free(struct kernel_names *names)
{
    VEC_FOR_EACH(range, &names->ranges)
        free(range->frames);
    VEC_FREE(&names->ranges);
}

static int compare_ranges(const void *a, const void *b)
{
    return COMPARE(((const struct kernel_range *)a)->start,
                   ((const struct kernel_range *)b)->start);
}

static int compare_address_to_range(const void *key, const void *item)
{
    uint64_t address = *(const uint64_t *)key;
    const struct kernel_range *range = item;

    return address < range->start ? -1 : address >= range->end;
}

static const struct kernel_range *find_range(const struct kernel_names *names, uint64_t address)
{
    if (!names->ranges.len)
        return NULL;
    return bsearch(&address, names->ranges.items, names->ranges.len, sizeof(struct kernel_range),
                   compare_address_to_range);
}

static bool all_in_known_kernel_text(const struct kernel_names *names,
                                     const struct u64_list *addresses)
{
    VEC_FOR_EACH(address, addresses) {
        const struct kernel_range *range = find_range(names, *address);

        if (!range || range->load_id)
            return false;
    }
    return true;
}

/* Since Linux 6.4 a module's size also counts data that lies elsewhere, so its extent can overlap
 * code that is loaded later. A range that another extent begins in is cut there. */
static bool trim_to_loaded(struct kernel_range *range, const struct kernel_extents *extents)
{
    bool loaded = false;

    VEC_FOR_EACH(extent, extents) {
        loaded |= extent->load_id == range->load_id;
        if (range->start < extent->start && extent->start < range->end)
            range->end = extent->start;
    }
    return loaded;
}

static void drop_unloaded(struct kernel_names *names, const struct kernel_extents *extents)
{
    size_t kept = 0;

    VEC_FOR_EACH(range, &names->ranges) {
        if (!range->load_id || trim_to_loaded(range, extents))
            names->ranges.items[kept++] = *range;
        else
            free(range->frames);
    }
    names->ranges.len = kept;
}

bool kernel_names_prepare(struct kernel_names *names, const char *modules_path,
                          const struct u64_list *addresses, struct bytes *input)
{
    AUTO_VEC struct kernel_extents extents = {0};
    AUTO_BYTES struct bytes modules = {0};
    bool lacks_some = false;

    if (all_in_known_kernel_text(names, addresses))
        return false;
    if (names->ranges.len > MAX_RANGES)
        kernel_names_free(names);

    /* A kernel built without modules has no such file. */
    AUTO_ERROR struct error *absent = file_read(modules_path, PROC_FILE_MAX_BYTES, &modules);

    if (!absent)
        kernel_extents_add_modules(&extents, (const char *)modules.items);
    kernel_extents_add_bpf(&extents);
    drop_unloaded(names, &extents);

    wire_put_u32(input, (uint32_t)extents.len);
    VEC_APPEND(input, extents.items, extents.len * sizeof(struct kernel_extent));
    VEC_FOR_EACH(address, addresses) {
        if (!find_range(names, *address)) {
            wire_put_u64(input, *address);
            lacks_some = true;
        }
    }
    return lacks_some;
}

bool kernel_names_absorb(struct kernel_names *names, struct span reply)
{
    struct cursor cursor = cursor_over(reply);

    names->text_start = cursor_u64(&cursor);
    names->hidden = !cursor.failed && !names->text_start;
    while (cursor_left(&cursor)) {
        struct kernel_range range;

        range.start = cursor_u64(&cursor);
        range.end = cursor_u64(&cursor);
        range.load_id = cursor_u64(&cursor);

        struct span frames = named_frames_take(&cursor);

        if (cursor.failed)
            break;
        range.frames = xmemdup(frames.data, frames.len);
        range.frames_len = frames.len;
        VEC_PUSH(&names->ranges, range);
    }
    VEC_SORT(&names->ranges, compare_ranges);
    if (cursor.failed || names->hidden)
        kernel_names_free(names);
    return !cursor.failed;
}

static void read_build_id(struct kernel_names *names)
{
    AUTO_BYTES struct bytes notes = {0};
    AUTO_ERROR struct error *absent = file_read(NOTES_PATH, PROC_FILE_MAX_BYTES, &notes);

    if (!absent)
        elf_notes_build_id(bytes_span(&notes), sizeof(uint32_t), names->build_id);
}

/* pprof takes the start for _stext, to undo KASLR. Some machines load code below it, though, and
 * every location has to stay inside its mapping. */
static void describe_mapping(struct kernel_names *names, struct profile *profile, uint32_t index)
{
    struct profile_mapping *mapping = &profile->mappings.items[index];

    if (!names->build_id[0])
        read_build_id(names);
    mapping->build_id = profile_add_string(profile, names->build_id);
    mapping->has_functions = true;
    if (!names->text_start && !names->hidden)
        return;
    mapping->start = names->text_start;
    mapping->file_offset = 0;
    VEC_FOR_EACH(location, &profile->locations) {
        if (location->mapping == index)
            mapping->start = MIN(mapping->start, location->address);
    }
}

void kernel_names_apply(struct kernel_names *names, struct profile *profile,
                        const uint32_t *locations, size_t count)
{
    uint32_t described = 0;

    for (size_t i = 0; i < count; i++) {
        struct profile_location *location = &profile->locations.items[locations[i]];
        const struct kernel_range *range = find_range(names, location->address);
        struct span frames = {range ? range->frames : NULL, range ? range->frames_len : 0};

        if (location->mapping != described) {
            described = location->mapping;
            describe_mapping(names, profile, described);
        }
        if (names->hidden) {
            location->address = 0;
            profile_set_name(profile, locations[i], KERNEL_HIDDEN_FRAME_NAME);
        } else {
            named_frames_apply(frames, KERNEL_MAPPING_NAME, location->address, profile,
                               locations[i]);
        }
    }
}
