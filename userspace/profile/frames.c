#include "profile/frames.h"

#include <string.h>

#include "base/text.h"

static void add_location(const struct profile *profile, const struct profile_location *location,
                         struct frame_names *out)
{
    if (!location->line_count)
        VEC_PUSH(out, 0);
    for (size_t i = 0; i < location->line_count; i++) {
        const struct profile_function *function =
            profile_function(profile, profile->lines.items[location->first_line + i].function);

        VEC_PUSH(out, function->name ? function->name : function->system_name);
    }
}

void frames_of_profile(const struct profile *profile, struct frame_names *out)
{
    AUTO_FREE bool *is_seen = xcalloc(profile_function_count(profile) + 1, sizeof(bool));

    VEC_FOR_EACH(line, &profile->lines) {
        if (!is_seen[line->function])
            VEC_PUSH(out, profile_function(profile, line->function)->name);
        is_seen[line->function] = true;
    }
}

void frames_of_stack(const struct profile *profile, uint32_t stack, struct frame_names *out)
{
    struct profile_stack frames = profile_stack(profile, stack);

    out->len = 0;
    for (size_t i = 0; i < frames.len; i++)
        add_location(profile, &profile->locations.items[frames.locations[i]], out);
    if (!out->len)
        VEC_PUSH(out, 0);
}

const char *frames_text(const struct profile *profile, uint32_t name)
{
    return name ? profile_string(profile, name) : FRAME_NAME_UNKNOWN;
}

bool frames_is_unnamed(const struct profile *profile, uint32_t location)
{
    const struct profile_location *place = &profile->locations.items[location];

    if (place->line_count != 1)
        return !place->line_count;

    uint32_t function = profile->lines.items[place->first_line].function;
    const char *name = profile_string(profile, profile_function(profile, function)->name);
    const char *path = profile_string(profile, profile->mappings.items[place->mapping].path);
    const char *file = basename(path);

    return !*name || text_starts_with(name, FRAME_NAME_UNKNOWN) ||
           text_starts_with(name, FRAME_NAME_ANONYMOUS) ||
           (text_starts_with(name, file) && text_starts_with(name + strlen(file), "+0x"));
}

enum frame_kind frames_kind_at(const char *path, uint64_t address)
{
    const char *file = basename(path);
    const char *extension = strchrnul(file, '.');

    /* Modules go by names such as [ext4], and [vsyscall] is the one user mapping up there. */
    if (text_starts_with(path, KERNEL_MAPPING_NAME) || text_starts_with(file, "vmlinux") ||
        !strcmp(extension, ".ko") || text_starts_with(extension, ".ko.") ||
        (address >> 63 && path[0] == '[' && strcmp(path, "[vsyscall]") != 0 &&
         strcmp(path, INTERPRETED_MAPPING_NAME) != 0))
        return FRAME_KERNEL;
    if (!strcmp(path, ANONYMOUS_MAPPING_NAME) || text_starts_with(file, "jitted-") ||
        (text_starts_with(file, "perf-") && !strcmp(extension, ".map")))
        return FRAME_JIT;
    return strcmp(path, INTERPRETED_MAPPING_NAME) ? FRAME_NATIVE : FRAME_INTERPRETED;
}

enum frame_runtime frames_runtime(const struct profile *profile,
                                  const struct profile_location *location)
{
    const struct profile_mapping *mapping = &profile->mappings.items[location->mapping];

    if (!frame_kind_is_tier(location->kind) || mapping->start || mapping->limit != 1 ||
        mapping->file_offset >= FRAME_RUNTIME_END)
        return FRAME_RUNTIME_NONE;
    return (enum frame_runtime)mapping->file_offset;
}
