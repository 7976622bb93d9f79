/* The symbolizer names a draft with the same mappings and locations, and only what is better there
 * is copied back. */
#include "symbolize/late_names.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "base/loop.h"
#include "profile/frames.h"

#define BUILD_ID_MIN_DIGITS 4
#define BUILD_ID_MAX_DIGITS 128
#define MAX_OPEN_FILES 64

struct wanted_file {
    const char *path;
    char *build_id; /* or NULL */
    VEC(uint32_t) locations;
};

struct naming {
    struct profile *draft;
    struct intern file_keys;
    VEC(struct wanted_file) files; /* numbered as their keys are */
    size_t awaited;
};

char *late_names_clean_build_id(const char *text)
{
    size_t len = strspn(text, "0123456789abcdefABCDEF");

    if (text[len] || len % 2 || len < BUILD_ID_MIN_DIGITS || len > BUILD_ID_MAX_DIGITS)
        return NULL;

    char *build_id = xstrdup(text);

    for (char *digit = build_id; *digit; digit++)
        *digit = (char)tolower((unsigned char)*digit);
    return build_id;
}

int late_names_open_file(const char *path)
{
    AUTO_FD int fd = path[0] == '/' ? file_open_regular(AT_FDCWD, path) : -1;
    struct statfs system;

    if (fd < 0 || fstatfs(fd, &system) || system.f_type == PROC_SUPER_MAGIC ||
        system.f_type == SYSFS_MAGIC || system.f_type == DEBUGFS_MAGIC ||
        system.f_type == TRACEFS_MAGIC)
        return -1;
    return TAKE_FD(fd);
}

static bool has_only_a_symbol(const struct profile *profile, uint32_t index)
{
    const struct profile_location *location = &profile->locations.items[index];

    return location->line_count == 1 && !profile->lines.items[location->first_line].line;
}

static bool can_improve(const struct profile *profile, uint32_t index)
{
    const struct profile_location *location = &profile->locations.items[index];

    return location->kind == FRAME_NATIVE && location->address &&
           profile->mappings.items[location->mapping].limit &&
           (frames_is_unnamed(profile, index) || has_only_a_symbol(profile, index));
}

static void want(struct naming *naming, const struct profile *profile, uint32_t location)
{
    const struct profile_mapping *mapping =
        &profile->mappings.items[profile->locations.items[location].mapping];
    const uint32_t key[] = {mapping->path, mapping->build_id};
    uint32_t number = intern_add(&naming->file_keys, key, sizeof(key));

    if (number >= naming->files.len)
        VEC_PUSH(&naming->files, {.path = profile_string(profile, mapping->path),
                                  .build_id = late_names_clean_build_id(
                                      profile_string(profile, mapping->build_id))});
    VEC_PUSH(&naming->files.items[number].locations, location);
}

static void make_draft(struct naming *naming, const struct profile *profile)
{
    struct profile *draft = naming->draft = profile_new();

    for (size_t i = 1; i < profile->mappings.len; i++) {
        struct profile_mapping mapping = profile->mappings.items[i];

        mapping.path = profile_add_string(draft, profile_string(profile, mapping.path));
        mapping.build_id = 0;
        profile_add_mapping(draft, &mapping);
    }
    for (uint32_t index = 0; index < profile->locations.len; index++) {
        const struct profile_location *location = &profile->locations.items[index];

        profile_add_location(draft, location->mapping, location->address, location->kind);
        if (can_improve(profile, index))
            want(naming, profile, index);
    }
}

static void on_named(void *context)
{
    ((struct naming *)context)->awaited--;
}

static void ask(struct naming *naming, struct symbolizer *symbolizer, size_t number)
{
    const struct wanted_file *file = &naming->files.items[number];
    AUTO_FD int fd = late_names_open_file(file->path);
    struct symbol_source source = {
        .kind = SYMBOL_SOURCE_ELF,
        .file_id = number + 1,
        .fd = fd,
        .path = file->path,
        .build_id = file->build_id,
    };

    naming->awaited++;
    symbolizer_name(symbolizer, &source, naming->draft, file->locations.items, file->locations.len,
                    on_named, naming);
}

static void symbolizer_release(struct symbolizer **symbolizer)
{
    symbolizer_free(*symbolizer);
}

static struct error *name_draft(struct naming *naming, const struct late_names_config *config)
{
    AUTO_LOOP struct event_base *loop = NULL;

    TRY(loop_new(&loop));

    AUTO(symbolizer_release)
    struct symbolizer *symbolizer = symbolizer_new(loop, &config->symbolizer);

    for (size_t next = 0; next < naming->files.len || naming->awaited;) {
        if (next < naming->files.len && naming->awaited < MAX_OPEN_FILES) {
            if (naming->files.items[next].build_id || config->trusts_paths)
                ask(naming, symbolizer, next);
            next++;
        } else if (event_base_loop(loop, EVLOOP_ONCE) < 0) {
            return error_errno(errno, "the event loop failed");
        }
    }
    return NULL;
}

static struct profile_function copy_function(struct profile *profile, const struct profile *draft,
                                             uint32_t index)
{
    struct profile_function function = *profile_function(draft, index);

    function.name = profile_add_string(profile, profile_string(draft, function.name));
    function.system_name = profile_add_string(profile, profile_string(draft, function.system_name));
    function.filename = profile_add_string(profile, profile_string(draft, function.filename));
    return function;
}

static void adopt(struct profile *profile, const struct profile *draft, uint32_t index,
                  bool keeps_name)
{
    const struct profile_location *found = &draft->locations.items[index];
    struct profile_mapping *mapping = &profile->mappings.items[found->mapping];
    AUTO_FREE struct profile_line *lines =
        xmemdup(draft->lines.items + found->first_line, found->line_count * sizeof(*lines));

    for (size_t i = 0; i < found->line_count; i++) {
        struct profile_function function = copy_function(profile, draft, lines[i].function);

        if (keeps_name && i + 1 == found->line_count) {
            uint32_t old_line = profile->locations.items[index].first_line;
            const struct profile_function *old =
                profile_function(profile, profile->lines.items[old_line].function);

            function.name = old->name;
            function.system_name = old->system_name;
        }
        lines[i].function = profile_add_function(profile, &function);
        mapping->has_filenames |= function.filename != 0;
        mapping->has_line_numbers |= lines[i].line != 0;
    }
    mapping->has_functions = true;
    mapping->has_inline_frames |= found->line_count > 1;
    profile_set_lines(profile, index, lines, found->line_count);
}

static void naming_free(struct naming *naming)
{
    VEC_FOR_EACH(file, &naming->files) {
        free(file->build_id);
        VEC_FREE(&file->locations);
    }
    VEC_FREE(&naming->files);
    intern_free(&naming->file_keys);
    profile_free(naming->draft);
}

struct error *late_names_apply(struct profile *profile, const struct late_names_config *config,
                               struct late_names_result *out)
{
    AUTO(naming_free) struct naming naming = {0};

    *out = (struct late_names_result){0};
    make_draft(&naming, profile);
    TRY(name_draft(&naming, config));
    for (uint32_t index = 0; index < profile->locations.len; index++) {
        bool had_name = !frames_is_unnamed(profile, index);

        out->unnamed += !had_name;
        if (config->gives_stand_ins && !profile->locations.items[index].line_count &&
            naming.draft->locations.items[index].line_count &&
            frames_is_unnamed(naming.draft, index))
            adopt(profile, naming.draft, index, false);
        if (frames_is_unnamed(naming.draft, index) ||
            (had_name && has_only_a_symbol(naming.draft, index)))
            continue;
        adopt(profile, naming.draft, index, had_name);
        out->named += !had_name;
        out->given_lines += had_name;
    }
    return NULL;
}
