#include "profile/rewrite.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "profile/frames.h"

#define FILE_URL "file://"

static char *decode_url_path(const char *encoded)
{
    char *path = xstrdup(encoded);
    char *end = path;

    for (const char *at = encoded; *at; at++) {
        bool is_escape =
            at[0] == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2]);
        long byte = is_escape ? strtol((const char[]){at[1], at[2], '\0'}, NULL, 16) : 0;

        if (byte) {
            *end++ = (char)byte;
            at += 2;
        } else {
            *end++ = *at;
        }
    }
    *end = '\0';
    return path;
}

static const char *skip_separators(const char *path)
{
    while (path[0] == '/' || (path[0] == '.' && (path[1] == '/' || !path[1])))
        path++;
    return path;
}

/* Returns NULL where `path` is not inside `folder`. */
static const char *path_below(const char *path, const char *folder)
{
    if ((path[0] == '/') != (folder[0] == '/'))
        return NULL;
    for (;;) {
        path = skip_separators(path);
        folder = skip_separators(folder);
        if (!*folder)
            return *path ? path : NULL;

        size_t len = strcspn(folder, "/");

        if (strncmp(path, folder, len) != 0 || path[len] != '/')
            return NULL;
        path += len;
        folder += len;
    }
}

static const char *next_part(const char *path)
{
    const char *slash = strchr(path, '/');

    return slash ? slash + 1 : NULL;
}

static void shorten_path(struct profile *profile, struct profile_function *function,
                         const char *folder)
{
    const char *path = profile_string(profile, function->filename);
    bool is_url = text_starts_with(path, FILE_URL "/");
    AUTO_FREE char *decoded = is_url ? decode_url_path(path + strlen(FILE_URL)) : NULL;
    const char *shorter = path_below(decoded ? decoded : path, folder);

    if (!shorter)
        return;
    function->filename = profile_add_string(profile, shorter);

    /* A function with no name of its own may go by its script's path, or by the end of that. */
    const char *name = profile_string(profile, function->name);

    for (const char *end = path; end && strlen(end) > strlen(shorter); end = next_part(end)) {
        const char *in_name = strstr(name, end);

        if (!in_name)
            continue;

        AUTO_FREE char *shorter_name =
            xasprintf("%.*s%s%s", (int)(in_name - name), name, shorter, in_name + strlen(end));

        function->name = profile_add_string(profile, shorter_name);
        return;
    }
}

static uint32_t rewrite_function(struct profile *profile, uint32_t index,
                                 const struct rewrite *rewrite)
{
    struct profile_function function = *profile_function(profile, index);

    if (rewrite->no_demangle && function.system_name)
        function.name = function.system_name;
    if (rewrite->relative_to)
        shorten_path(profile, &function, rewrite->relative_to);
    return profile_add_function(profile, &function);
}

static uint32_t append_address(struct profile *profile, uint32_t index, uint64_t address)
{
    struct profile_function function = *profile_function(profile, index);
    const char *name = frames_text(profile, function.name);
    char suffix[sizeof(" [0x0123456789abcdef]")];

    snprintf(suffix, sizeof(suffix), " [0x%" PRIx64 "]", address);
    if (strstr(name, suffix))
        return index;

    AUTO_FREE char *longer = xasprintf("%s%s", name, suffix);

    function.name = profile_add_string(profile, longer);
    return profile_add_function(profile, &function);
}

static void rewrite_lines(struct profile *profile, const struct rewrite *rewrite)
{
    uint32_t count = profile_function_count(profile);
    AUTO_FREE uint32_t *functions = xcalloc(count, sizeof(*functions));

    for (uint32_t i = 0; i < count; i++)
        functions[i] = rewrite_function(profile, i, rewrite);
    for (uint32_t index = 0; index < profile->locations.len; index++) {
        struct profile_location *location = &profile->locations.items[index];
        bool shows_address = rewrite->keep_address && location->address;

        if (rewrite->no_inline)
            profile_drop_inlined(location);
        for (uint32_t i = 0; i < location->line_count; i++) {
            struct profile_line *line = &profile->lines.items[location->first_line + i];

            line->function = functions[line->function];
        }
        if (shows_address && !location->line_count)
            profile_set_name(profile, index, FRAME_NAME_UNKNOWN);
        for (uint32_t i = 0; shows_address && i < location->line_count; i++) {
            struct profile_line *line = &profile->lines.items[location->first_line + i];

            line->function = append_address(profile, line->function, location->address);
        }
    }
}

/* Fills `firsts` with the first location that equals each one. Returns whether any repeats. */
static bool find_equal_locations(const struct profile *profile, uint32_t *firsts)
{
    AUTO(intern_free) struct intern keys = {0};
    AUTO_VEC VEC(uint32_t) first_by_key = {0};
    AUTO_BYTES struct bytes key = {0};

    for (uint32_t index = 0; index < profile->locations.len; index++) {
        const struct profile_location *location = &profile->locations.items[index];
        const uint64_t head[] = {location->address, location->mapping, location->kind};

        key.len = 0;
        VEC_APPEND(&key, head, sizeof(head));
        VEC_APPEND(&key, profile->lines.items + location->first_line,
                   location->line_count * sizeof(struct profile_line));

        uint32_t number = intern_add(&keys, key.items, key.len);

        if (number >= first_by_key.len)
            VEC_PUSH(&first_by_key, index);
        firsts[index] = first_by_key.items[number];
    }
    return first_by_key.len < profile->locations.len;
}

static void replace_locations(struct profile *profile, const uint32_t *replacements)
{
    struct profile old = *profile;
    AUTO_FREE uint32_t *samples = xcalloc(profile_sample_count(&old), sizeof(*samples));
    AUTO_VEC VEC(uint32_t) locations = {0};

    profile->stacks = profile->samples = (struct intern){0};
    memset(&profile->values, 0, sizeof(profile->values));
    memset(&profile->taken, 0, sizeof(profile->taken));
    for (uint32_t index = 0; index < profile_sample_count(&old); index++) {
        struct profile_sample sample = profile_sample(&old, index);
        struct profile_stack stack = profile_stack(&old, sample.stack);

        locations.len = 0;
        for (size_t i = 0; i < stack.len; i++)
            VEC_PUSH(&locations, replacements[stack.locations[i]]);
        sample.stack = profile_add_stack(profile, locations.items, locations.len);
        samples[index] = profile_add_sample(profile, sample, profile_values(&old, index));
        profile_add_taken(profile, samples[index], profile_taken(&old, index));
    }
    VEC_FOR_EACH(moment, &profile->moments)
        moment->sample = samples[moment->sample];
    intern_free(&old.stacks);
    intern_free(&old.samples);
    VEC_FREE(&old.values);
    VEC_FREE(&old.taken);
}

void rewrite_profile(struct profile *profile, const struct rewrite *rewrite)
{
    profile->leaves_demangling &= !rewrite->no_demangle;
    if (!rewrite->no_inline && !rewrite->no_demangle && !rewrite->keep_address &&
        !rewrite->relative_to)
        return;

    AUTO_FREE uint32_t *firsts = xcalloc(profile->locations.len, sizeof(*firsts));

    rewrite_lines(profile, rewrite);
    VEC_FOR_EACH(mapping, &profile->mappings)
        mapping->has_inline_frames &= !rewrite->no_inline;
    if (find_equal_locations(profile, firsts))
        replace_locations(profile, firsts);
}
