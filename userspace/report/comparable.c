#include "report/comparable.h"

#include <string.h>

#include "base/clone_suffix.h"
#include "base/text.h"
#include "profile/frames.h"
#include "profile/namesakes.h"
#include "report/guesses.h"
#include "report/stable_name.h"

static void collect_build_ids(const struct profile *profile, struct intern *out)
{
    VEC_FOR_EACH(mapping, &profile->mappings) {
        const char *build_id = profile_string(profile, mapping->build_id);

        if (*build_id)
            intern_add(out, build_id, strlen(build_id));
    }
}

static bool is_go(const struct profile *profile, const struct profile_function *function)
{
    const char *extension = strrchr(profile_string(profile, function->filename), '.');

    return extension && !strcmp(extension, ".go");
}

static uint32_t rename_function(struct profile *profile, uint32_t index,
                                struct stable_name_rules rules)
{
    struct profile_function function = *profile_function(profile, index);
    const char *name =
        profile_string(profile, function.name ? function.name : function.system_name);

    rules.keeps_dotted_words |= is_go(profile, &function);

    AUTO_FREE char *stable = stable_name(name, rules);

    if (!strcmp(stable, name))
        return index;

    /* pprof would demangle the old system name, and get the suffix back. But a C++ symbol is what
     * tells overloads apart. */
    AUTO_FREE char *symbol = xstrdup(profile_string(profile, function.system_name));
    bool keeps_symbol = function.name != function.system_name && text_starts_with(symbol, "_Z") &&
                        clone_suffixes_cut(symbol, true);

    function.name = profile_add_string(profile, stable);
    function.system_name = keeps_symbol ? profile_add_string(profile, symbol) : function.name;
    return profile_add_function(profile, &function);
}

static void rename_functions(struct profile *profile, const struct intern *other_build_ids)
{
    uint32_t function_count = profile_function_count(profile);
    /* By function and rules; plus one. */
    AUTO_FREE uint32_t(*renamed)[2][2] = xcalloc(function_count, sizeof(*renamed));

    for (uint32_t index = 0; index < profile->locations.len; index++) {
        const struct profile_location *location = &profile->locations.items[index];
        const char *build_id =
            profile_string(profile, profile->mappings.items[location->mapping].build_id);
        uint32_t number;
        struct stable_name_rules rules = {
            .keeps_dotted_words =
                location->kind == FRAME_JIT || location->kind == FRAME_INTERPRETED,
            .keeps_offset = intern_find(other_build_ids, build_id, strlen(build_id), &number) &&
                            frames_is_unnamed(profile, index),
        };

        for (uint32_t i = 0; i < location->line_count; i++) {
            struct profile_line *line = &profile->lines.items[location->first_line + i];

            if (line->function >= function_count)
                continue;

            uint32_t *known =
                &renamed[line->function][rules.keeps_dotted_words][rules.keeps_offset];

            if (!*known)
                *known = rename_function(profile, line->function, rules) + 1;
            line->function = *known - 1;
        }
    }
}

struct spellings {
    struct intern bare;      /* the names that occur without a qualifier */
    struct intern qualified; /* and with one, which is cut off */
};

static void spellings_free(struct spellings *spellings)
{
    intern_free(&spellings->bare);
    intern_free(&spellings->qualified);
}

static void collect_spellings(const struct profile *profile, struct spellings *out)
{
    AUTO_VEC struct frame_names names = {0};

    frames_of_profile(profile, &names);
    VEC_FOR_EACH(string, &names) {
        const char *name = profile_string(profile, *string);
        size_t len = namesakes_bare_length(name);

        intern_add(name[len] ? &out->qualified : &out->bare, name, len);
    }
}

/* Folded text qualifies a name only if it holds two of the namesakes. Where the other profile has
 * just the bare name, nothing tells which of them it means, so their sum is what can be compared.
 */
static void drop_lone_qualifiers(struct profile *profile, const struct spellings *other)
{
    uint32_t count = profile_function_count(profile), number;
    AUTO_FREE uint32_t *renamed = xcalloc(count + 1, sizeof(*renamed));

    for (uint32_t index = 0; index < count; index++) {
        struct profile_function function = *profile_function(profile, index);
        const char *name = profile_string(profile, function.name);
        size_t len = namesakes_bare_length(name);

        if (name[len] && intern_find(&other->bare, name, len, &number) &&
            !intern_find(&other->qualified, name, len, &number)) {
            AUTO_FREE char *bare = xasprintf("%.*s", (int)len, name);

            function.name = profile_add_string(profile, bare);
        }
        renamed[index] = profile_add_function(profile, &function);
    }
    VEC_FOR_EACH(line, &profile->lines)
        line->function = renamed[line->function];
}

static void match_qualifiers(struct profile *before, struct profile *after)
{
    AUTO(spellings_free) struct spellings in_before = {0};
    AUTO(spellings_free) struct spellings in_after = {0};

    collect_spellings(before, &in_before);
    collect_spellings(after, &in_after);
    drop_lone_qualifiers(before, &in_after);
    drop_lone_qualifiers(after, &in_before);
}

/* Returns 0 where there is none, or more than one. */
static uint32_t only_comm(const struct profile *profile)
{
    uint32_t only = 0;

    for (uint32_t labels = 0; labels < intern_count(&profile->label_sets); labels++) {
        const struct profile_label *comm = profile_find_label(profile, labels, "comm");

        if (comm && only && comm->text != only)
            return 0;
        only = comm ? comm->text : only;
    }
    return only;
}

/* No two sets become equal, since all had one name; so each keeps its index. */
static void rename_comm(struct profile *profile, const char *name)
{
    uint32_t text = profile_add_string(profile, name);
    AUTO(intern_free) struct intern old = profile->label_sets;
    AUTO_VEC VEC(struct profile_label) labels = {0};
    uint32_t key = profile_add_string(profile, "comm");

    profile->label_sets = (struct intern){0};
    for (uint32_t index = 0; index < intern_count(&old); index++) {
        struct span set = intern_get(&old, index);

        labels.len = 0;
        VEC_APPEND(&labels, set.data, set.len / sizeof(struct profile_label));
        VEC_FOR_EACH(label, &labels) {
            if (label->key != key)
                continue;
            label->text = label->text ? text : 0;
            break;
        }
        intern_add(&profile->label_sets, labels.len ? (const void *)labels.items : "", set.len);
    }
}

void comparable_rename(struct profile *before, struct profile *after)
{
    AUTO(intern_free) struct intern before_ids = {0};
    AUTO(intern_free) struct intern after_ids = {0};
    uint32_t after_comm = only_comm(after);

    collect_build_ids(before, &before_ids);
    collect_build_ids(after, &after_ids);
    rename_functions(before, &after_ids);
    rename_functions(after, &before_ids);
    guesses_share_marks(before, after);
    match_qualifiers(before, after);
    namesakes_tell_apart(after, before, 0);
    if (after_comm && only_comm(before))
        rename_comm(before, profile_string(after, after_comm));
}
