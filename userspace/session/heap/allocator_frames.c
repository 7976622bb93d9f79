#include "session/heap/allocator_frames.h"

#include <string.h>

#include "base/text.h"

static bool is_allocator(const char *name)
{
    static const char *const prefixes[] = {"__GI_", "__libc_", "__", "je_", "tc_", "mi_"};
    static const char *const functions[] = {
        "malloc",  "calloc",        "realloc",        "reallocarray", "memalign", "valloc",
        "pvalloc", "aligned_alloc", "posix_memalign", "mmap",         "mmap64",
    };

    if (text_starts_with(name, "cbpfprof_heap_") || text_starts_with(name, "operator new"))
        return true;
    for (size_t i = 0; i < ARRAY_LEN(prefixes); i++) {
        if (text_starts_with(name, prefixes[i]))
            name += strlen(prefixes[i]);
    }
    for (size_t i = 0; i < ARRAY_LEN(functions); i++) {
        if (!strcmp(name, functions[i]))
            return true;
    }
    return false;
}

static bool is_in_allocator(const struct profile *profile, uint32_t line)
{
    uint32_t function = profile->lines.items[line].function;

    return is_allocator(profile_string(profile, profile_function(profile, function)->name));
}

void allocator_frames_drop_inlined(const struct profile *profile, struct profile_location *location)
{
    while (location->kind == FRAME_NATIVE && location->line_count > 1 &&
           is_in_allocator(profile, location->first_line)) {
        location->first_line++;
        location->line_count--;
    }
}

static bool is_hidden(const struct profile *profile, const struct profile_location *location)
{
    const char *path = profile_string(profile, profile->mappings.items[location->mapping].path);

    if (location->kind != FRAME_NATIVE)
        return false;
    if (strstr(path, "libcbpfprof-heap"))
        return true;
    /* The last line is of the function that the code lies in. */
    return location->line_count &&
           is_in_allocator(profile, location->first_line + location->line_count - 1);
}

size_t allocator_frames_count(const struct profile *profile, struct profile_stack stack)
{
    size_t count = 0;

    while (count + 1 < stack.len &&
           is_hidden(profile, &profile->locations.items[stack.locations[count]]))
        count++;
    return count;
}

bool allocator_frames_are_gos(const struct profile *profile, struct profile_stack stack)
{
    /* Its callee, x_cgo_mmap, has no name in a stripped program. */
    for (size_t i = 0; i < stack.len && i < 2; i++) {
        const struct profile_location *location = &profile->locations.items[stack.locations[i]];

        if (!location->line_count)
            continue;

        uint32_t function = profile->lines.items[location->first_line].function;

        if (text_starts_with(profile_string(profile, profile_function(profile, function)->name),
                             "runtime.callCgoMmap"))
            return true;
    }
    return false;
}
