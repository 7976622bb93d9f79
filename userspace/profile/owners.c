#include "profile/owners.h"

#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "profile/frames.h"

static bool starts_with_any(const char *text, const char *const *prefixes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (text_starts_with(text, prefixes[i]))
            return true;
    }
    return false;
}

/* Rust's `<T as Trait>::method` belongs to the crate of T, or to the trait's where T has none. */
static const char *rust_path(const char *name)
{
    const char *as = strstr(name, " as ");

    if (*name != '<')
        return name;
    if (as && !memmem(name, (size_t)(as - name), "::", 2))
        return as + strlen(" as ");
    name += strspn(name, "<&[");
    return text_starts_with(name, "mut ") ? name + strlen("mut ") : name;
}

bool owner_name_is_standard(const char *name, const char *symbol)
{
    static const char *const either[] = {"std::", "__gnu_cxx::", "__rust_", "__rdl_", "__rustc::"};
    static const char *const crates[] = {"alloc::", "core::", "hashbrown::"};
    /* A C++ program may have a namespace `core`. Rust's older symbols differ by their hash. */
    bool is_cxx = text_starts_with(symbol, "_Z") && !strstr(symbol, "17h");
    const char *path = rust_path(name);

    return starts_with_any(path, either, ARRAY_LEN(either)) ||
           (!is_cxx && starts_with_any(path, crates, ARRAY_LEN(crates)));
}

static const char *path_of(const struct profile *profile, const struct profile_location *location)
{
    return profile_string(profile, profile->mappings.items[location->mapping].path);
}

static bool is_standard_library(const char *path)
{
    static const char *const files[] = {
        "libc.so", "libc-2.", "ld-musl-", "libstdc++.so", "libc++.so", "libstd-",
    };
    const char *slash = strrchr(path, '/');

    return starts_with_any(slash ? slash + 1 : path, files, ARRAY_LEN(files));
}

const char *owner_interpreter(const struct profile *profile, struct profile_stack stack)
{
    bool is_past_runtime = false;

    for (size_t depth = 0; depth < stack.len; depth++) {
        const struct profile_location *location = &profile->locations.items[stack.locations[depth]];

        if (frames_runtime(profile, location))
            is_past_runtime = true;
        else if (is_past_runtime && location->kind == FRAME_NATIVE)
            return path_of(profile, location);
    }
    return NULL;
}

/* A frame whose name could not be read has no file either, but may well be the program's. */
static bool is_built_in(const struct profile *profile, uint32_t index)
{
    const struct profile_location *location = &profile->locations.items[index];

    return location->line_count && !frames_is_unnamed(profile, index) &&
           !profile_function(profile, profile->lines.items[location->first_line].function)
                ->filename;
}

size_t owner_runtime_depth(const struct profile *profile, struct profile_stack stack)
{
    size_t innermost = stack.len;

    for (size_t depth = 0; depth < stack.len; depth++) {
        if (!frames_runtime(profile, &profile->locations.items[stack.locations[depth]]))
            continue;
        if (!is_built_in(profile, stack.locations[depth]))
            return depth;
        innermost = MIN(innermost, depth);
    }
    return innermost;
}

struct frame_index owner_of_stack(const struct profile *profile, struct profile_stack stack)
{
    const char *interpreter = owner_interpreter(profile, stack);

    for (size_t depth = 0; depth < stack.len; depth++) {
        const struct profile_location *location = &profile->locations.items[stack.locations[depth]];
        const char *path = path_of(profile, location);

        if (location->kind == FRAME_MARKER)
            break;
        if (frames_runtime(profile, location))
            return (struct frame_index){owner_runtime_depth(profile, stack), 0};
        if (location->kind != FRAME_NATIVE)
            return (struct frame_index){depth, 0};
        if (is_standard_library(path) || (interpreter && !strcmp(path, interpreter)))
            continue;
        if (!location->line_count)
            return (struct frame_index){depth, 0};
        for (uint32_t i = 0; i < location->line_count; i++) {
            const struct profile_function *function =
                profile_function(profile, profile->lines.items[location->first_line + i].function);

            if (!owner_name_is_standard(profile_string(profile, function->name),
                                        profile_string(profile, function->system_name)))
                return (struct frame_index){depth, i};
        }
    }
    return (struct frame_index){0, 0};
}
