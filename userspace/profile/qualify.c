/* The variants of one name are split by each trait in turn. A trait splits them only where two
 * values of it are known, so a function stays one where some of its frames lack debug information,
 * and where only one of two compared profiles has any. */
#include "profile/qualify.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "profile/settle.h"

#define QUALIFIER_MAX_BYTES 512
#define USUAL_ENTRY_SHARE 0.75

static uint64_t by_name(const struct variant *variant)
{
    return variant->name;
}

/* Whether two values are known, and at least one on each side that has the function. */
static bool splits(struct group group, variant_key key)
{
    bool is_present[2] = {0}, is_known[2] = {0}, differs = false;
    uint64_t first = 0;

    for (size_t i = 0; i < group.len; i++) {
        uint64_t value = key(group.items[i]);

        first = first ?: value;
        differs |= value && value != first;
        is_present[group.items[i]->is_base] = true;
        is_known[group.items[i]->is_base] |= value != 0;
    }
    return differs && !memcmp(is_present, is_known, sizeof(is_known));
}

/* A file with no line is how a symbol table marks a static function that has a namesake. In the
 * same build, one without a file is then another function. */
static bool files_split(struct group group)
{
    uint32_t marked_build = 0;

    for (size_t i = 0; i < group.len; i++) {
        const struct variant *variant = group.items[i];

        if (by_file(variant) && !by_line(variant) && variant->lowest_line == UINT32_MAX)
            marked_build = variant->build_id;
    }
    for (size_t i = 0; marked_build && i < group.len; i++) {
        if (!by_file(group.items[i]) && group.items[i]->build_id == marked_build)
            return true;
    }
    return splits(group, by_file);
}

static bool signatures_split(struct group group)
{
    const struct variant *first[2] = {0};
    bool are_overloads = false;

    for (size_t i = 0; i < group.len; i++) {
        const struct variant *variant = group.items[i];

        /* GCC gives no symbol to a static function that it inlines. The lines will tell. */
        if (!by_signature(variant) && by_line(variant))
            return false;
        first[variant->is_base] = first[variant->is_base] ?: variant;
        are_overloads |= by_signature(variant) != by_signature(first[variant->is_base]);
    }
    /* One function whose parameters were changed stays on its line. */
    if (!are_overloads && first[false] && first[true] && by_line(first[false]) &&
        by_line(first[false]) == by_line(first[true]))
        return false;
    return splits(group, by_signature);
}

struct lines {
    uint32_t *items; /* rising */
    size_t len;
    size_t capacity;
};

static size_t nearest(const struct lines *lines, uint32_t line)
{
    size_t low = 0, high = lines->len - 1;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (2 * (uint64_t)line > (uint64_t)lines->items[middle] + lines->items[middle + 1])
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Gives the base's functions the lines that they have in the other build: in their order where both
 * have as many, and otherwise where two are the nearest to each other. */
static void follow_lines(struct group group)
{
    AUTO_VEC struct lines old = {0};
    AUTO_VEC struct lines new = {0};
    uint32_t build_id = group.items[0]->build_id;

    FOR_EACH_PART(part, group, by_side_and_line) {
        if (by_line(part.items[0]))
            VEC_PUSH(part.items[0]->is_base ? &old : &new, part.items[0]->traits[TRAIT_LINE]);
        build_id = part.items[0]->build_id == build_id ? build_id : 0;
    }
    if (build_id || !old.len || !new.len)
        return;
    for (size_t i = 0; i < group.len; i++) {
        uint32_t *line = &group.items[i]->traits[TRAIT_LINE];

        if (!group.items[i]->is_base || !*line)
            continue;

        size_t rank = nearest(&old, *line);
        size_t partner = old.len == new.len ? rank : nearest(&new, *line);

        if (old.len == new.len || nearest(&old, new.items[partner]) == rank)
            *line = new.items[partner];
    }
}

/* What has told a group from the others so far. */
struct words {
    const char *binary;
    const char *file;
    const char *symbol;
    uint32_t line;
    bool needs_file;
};

static void set_qualifier(const struct variants *variants, struct group group, struct words words)
{
    const char *path = "";

    for (size_t i = 0; i < group.len && !*path; i++)
        path = origins_path(&variants->files, group.items[i]->traits[TRAIT_FILE]);
    if (!words.file && (words.needs_file || words.line))
        words.file = basename(path);

    AUTO_FREE char *place = words.line ? xasprintf("%s:%" PRIu32, words.file, words.line) : NULL;
    const char *parts[] = {words.binary, place ?: words.file, words.symbol};
    AUTO_FREE char *qualifier = xstrdup("");

    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        if (!parts[i] || !*parts[i])
            continue;

        AUTO_FREE char *before = qualifier;
        bool has_brackets = parts[i][0] == '[' && strchr(parts[i], ']'); /* as [vdso] has */

        qualifier = xasprintf("%s%s%.*s", before, *before ? " " : "",
                              (int)(has_brackets ? strcspn(parts[i] + 1, "]") : strlen(parts[i])),
                              parts[i] + has_brackets);
    }
    if (strlen(qualifier) > QUALIFIER_MAX_BYTES) {
        AUTO_FREE char *whole = qualifier;

        qualifier = xasprintf("%.*s~%016" PRIx64, QUALIFIER_MAX_BYTES, whole,
                              hash_bytes(whole, strlen(whole)));
    }
    for (size_t i = 0; *qualifier && i < group.len; i++)
        group.items[i]->qualifier = xstrdup(qualifier);
}

static void split_by_line(const struct variants *variants, struct group group, struct words words)
{
    /* An edit moves a function, so two lines prove two functions only in one build or process. */
    if (!splits(group, by_line) || !group_differs_in_one_run(variants, group, by_line, true)) {
        set_qualifier(variants, group, words);
        return;
    }
    follow_lines(group);
    FOR_EACH_PART(part, group, by_line) {
        words.line = part.items[0]->traits[TRAIT_LINE];
        set_qualifier(variants, part, words);
    }
}

static void split_by_signature(const struct variants *variants, struct group group,
                               struct words words)
{
    AUTO(intern_free) struct intern lines = {0};
    bool lines_tell = true;
    uint32_t count = 0;

    if (!signatures_split(group)) {
        split_by_line(variants, group, words);
        return;
    }
    FOR_EACH_PART(part, group, by_signature) {
        const uint32_t *line = &part.items[0]->traits[TRAIT_LINE];

        lines_tell &= *line && intern_add(&lines, line, sizeof(*line)) == count++;
    }
    FOR_EACH_PART(part, group, by_signature) {
        if (lines_tell)
            words.line = part.items[0]->traits[TRAIT_LINE];
        else
            words.symbol = variants_text(variants, part.items[0]->traits[TRAIT_SIGNATURE]);
        set_qualifier(variants, part, words);
    }
}

/* The short path of each part of `group`, in the order of the parts. Caller frees. */
static const char **short_paths(const struct origins *origins, struct group group, variant_key key)
{
    AUTO_FREE uint32_t *which = xcalloc(group.len, sizeof(*which));
    const char **paths = (const char **)xcalloc(group.len, sizeof(*paths));
    size_t count = 0;

    FOR_EACH_PART(part, group, key)
        which[count++] = (uint32_t)key(part.items[0]);
    origins_shorten(origins, which, count, paths);
    return paths;
}

static void split_by_file(const struct variants *variants, struct group group, struct words words)
{
    if (!files_split(group)) {
        split_by_signature(variants, group, words);
        return;
    }

    AUTO_FREE const char **paths = short_paths(&variants->files, group, by_file);
    size_t count = 0;

    FOR_EACH_PART(part, group, by_file) {
        words.file = paths[count++];
        split_by_signature(variants, part, words);
    }
}

static void split_by_binary(const struct variants *variants, struct group group)
{
    if (!splits(group, by_binary)) {
        split_by_file(variants, group, (struct words){0});
        return;
    }

    AUTO_FREE const char **paths = short_paths(&variants->binaries, group, by_binary);
    size_t count = 0;

    FOR_EACH_PART(part, group, by_binary) {
        bool is_script = by_binary(part.items[0]) == variants->script_binary;
        const char *path = paths[count++];

        split_by_file(variants, part,
                      (struct words){.binary = is_script ? NULL : path, .needs_file = is_script});
    }
}

/* Whether a reader, who sees `shown`, could take two of the group's functions for one. */
static bool can_be_confused(const struct variants *variants, struct group group, unsigned shown)
{
    AUTO(intern_free) struct intern contexts = {0};
    AUTO_VEC VEC(const char *) qualifiers = {0};

    for (size_t i = 0; i < group.len; i++) {
        const struct variant *variant = group.items[i];
        const char *qualifier = variant->qualifier ?: "";

        for (uint32_t seen = 0; seen < variant->sighting_count; seen++) {
            uint32_t comm = variants->sightings.items[variant->first_sighting + seen].comm;
            const uint32_t key[] = {shown & NAMESAKES_SHOW_PROCESS ? comm : 0,
                                    shown & NAMESAKES_SHOW_DSO ? variant->shown_dso : 0,
                                    shown & NAMESAKES_SHOW_FILE ? variant->shown_file : 0};
            uint32_t context = intern_add(&contexts, key, sizeof(key));

            if (context >= qualifiers.len)
                VEC_PUSH(&qualifiers, qualifier);
            if (strcmp(qualifiers.items[context], qualifier) != 0)
                return true;
        }
    }
    return false;
}

/* The qualifier of the function that a bare name would be taken for, or NULL: a program's own
 * `_start` or `main` is not renamed for a stray sample in the loader or in an import. */
static const char *usual_meaning(const struct variants *variants, struct group group)
{
    const struct variant *own = NULL, *entry = group.items[0];
    bool is_only_own = true;
    double starts = 0, all_starts = 0;

    for (size_t i = 0; i < group.len; i++) {
        const struct variant *variant = group.items[i];

        if (!variant->qualifier)
            return NULL;
        if (variant->starts > entry->starts)
            entry = variant;
        if (variant_is_everywhere(variants, variant))
            continue;
        own = own ?: variant;
        is_only_own &= !strcmp(own->qualifier, variant->qualifier);
    }
    if (own && is_only_own)
        return own->qualifier;
    for (size_t i = 0; i < group.len; i++) {
        all_starts += group.items[i]->starts;
        starts += strcmp(group.items[i]->qualifier, entry->qualifier) ? 0 : group.items[i]->starts;
    }
    return starts > USUAL_ENTRY_SHARE * all_starts ? entry->qualifier : NULL;
}

static void drop_needless_qualifiers(const struct variants *variants, struct group group,
                                     unsigned shown)
{
    bool drops_all = !can_be_confused(variants, group, shown);
    AUTO_FREE char *usual = xstrdup(usual_meaning(variants, group) ?: "");

    for (size_t i = 0; i < group.len; i++) {
        if (drops_all || !strcmp(group.items[i]->qualifier ?: "", usual))
            free(TAKE(group.items[i]->qualifier));
    }
}

static bool are_all_alike(struct group group)
{
    for (size_t i = 1; i < group.len; i++) {
        if (memcmp(group.items[i]->traits, group.items[0]->traits,
                   sizeof(group.items[0]->traits)) != 0)
            return false;
    }
    return true;
}

void qualify_variants(struct variants *variants, unsigned shown)
{
    AUTO_VEC VEC(struct variant *) sighted = {0};

    VEC_FOR_EACH(variant, &variants->list) {
        if (variant->sighting_count)
            VEC_PUSH(&sighted, variant);
    }

    const struct group all = {sighted.items, sighted.len};

    if (!all.len)
        return;
    FOR_EACH_PART(group, all, by_name) {
        if (are_all_alike(group))
            continue;
        settle_traits(variants, group);
        split_by_binary(variants, group);
        drop_needless_qualifiers(variants, group, shown);
    }
}
