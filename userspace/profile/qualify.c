/* The variants of one name are split by each trait in turn. A trait splits them only where two
 * values of it are known, so a function stays one where some of its frames lack debug information,
 * and where only one of two compared profiles has any. */
#include "profile/qualify.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/text.h"

#define QUALIFIER_MAX_BYTES 512
#define USUAL_ENTRY_SHARE 0.75

/* Variants that lie side by side in a sorted list. */
struct group {
    struct variant **items;
    size_t len;
};

typedef uint64_t (*variant_key)(const struct variant *variant);

static uint64_t by_name(const struct variant *variant)
{
    return variant->name;
}

static uint64_t by_binary(const struct variant *variant)
{
    return variant->traits[TRAIT_BINARY];
}

static uint64_t by_dso(const struct variant *variant)
{
    return variant->shown_dso;
}

static uint64_t by_file(const struct variant *variant)
{
    return variant->traits[TRAIT_FILE];
}

static uint64_t by_signature(const struct variant *variant)
{
    return variant->traits[TRAIT_SIGNATURE];
}

static uint64_t by_line(const struct variant *variant)
{
    return variant->traits[TRAIT_LINE];
}

static uint64_t by_side_and_line(const struct variant *variant)
{
    return (uint64_t)variant->is_base << 32 | variant->traits[TRAIT_LINE];
}

/* Within a binary, the variants of one function agree in this. */
static uint64_t by_anchor(const struct variant *variant)
{
    return variant->link_name ? 1ULL << 33 | variant->link_name : by_side_and_line(variant);
}

/* Among equals, the order in which they were collected holds, so the base's come last. */
static int compare_keys(const void *left, const void *right, void *context)
{
    const struct variant *a = *(struct variant *const *)left, *b = *(struct variant *const *)right;
    variant_key key = *(variant_key *)context;

    return COMPARE(key(a), key(b)) ?: COMPARE(a, b);
}

static struct group sorted(struct group group, variant_key key)
{
    if (group.len > 1)
        qsort_r((void *)group.items, group.len, sizeof(struct variant *), compare_keys,
                (void *)&key);
    return group;
}

/* Takes the variants with the first key off `rest`. */
static struct group next_part(struct group *rest, variant_key key)
{
    struct group part = {rest->items, 0};

    while (part.len < rest->len && key(rest->items[part.len]) == key(rest->items[0]))
        part.len++;
    *rest = (struct group){rest->items + part.len, rest->len - part.len};
    return part;
}

#define FOR_EACH_PART(part, whole, key)                                                            \
    for (struct group rest_##part = sorted(whole, key), part;                                      \
         (part = next_part(&rest_##part, key)).len;)

/* Whether the variant's lines can be those of the file that defines it. */
static bool may_be_home(const struct variants *variants, const struct variant *variant)
{
    static const char *const included[] = {".h",   ".hh",  ".hpp", ".hxx", ".inc", ".def", ".inl",
                                           ".ipp", ".tcc", ".y",   ".yy",  ".l",   ".ll",  ".rl"};
    const char *path = origins_path(&variants->files, variant->traits[TRAIT_FILE]);
    const char *extension = strrchr(strrchr(path, '/') ?: path, '.');

    for (size_t i = 0; extension && i < ARRAY_LEN(included); i++) {
        if (!strcmp(extension, included[i]))
            return false;
    }
    return extension && variant->lowest_line >= variant->traits[TRAIT_LINE];
}

/* How far its lines are from where the function starts. Lines above the start are the farthest. */
static uint32_t distance(const struct variant *variant)
{
    return variant->lowest_line - variant->traits[TRAIT_LINE];
}

/* The variants have one anchor. Those whose lines came from an included file take the file that
 * defines the function, unless static functions of several files start on the same line. */
static void settle_file(const struct variants *variants, struct group group)
{
    const struct variant *best = NULL;
    bool has_home = false;

    for (size_t i = 0; i < group.len; i++) {
        const struct variant *variant = group.items[i];
        bool is_home = may_be_home(variants, variant);

        if (!by_file(variant) || (has_home && !is_home))
            continue;
        if (has_home && !variant->link_name && by_file(variant) != by_file(best))
            return;
        if (!best || is_home > has_home || distance(variant) < distance(best))
            best = variant;
        has_home |= is_home;
    }
    for (size_t i = 0; best && (has_home || best->link_name || by_line(best)) && i < group.len;
         i++) {
        if (by_file(group.items[i]) || best->link_name)
            group.items[i]->traits[TRAIT_FILE] = best->traits[TRAIT_FILE];
    }
}

static void settle_files(const struct variants *variants, struct group group)
{
    FOR_EACH_PART(in_binary, group, by_binary) {
        if (!by_binary(in_binary.items[0]) || in_binary.items[0]->is_script)
            continue;
        FOR_EACH_PART(anchored, in_binary, by_anchor)
            settle_file(variants, anchored);
    }
}

/* Whether one process shows two values of `key`. With `by_build`, so does one build. */
static bool differ_in_one_run(const struct variants *variants, struct group group, variant_key key,
                              bool by_build)
{
    AUTO(intern_free) struct intern runs = {0};
    AUTO_VEC VEC(uint64_t) values = {0};

    for (size_t i = 0; i < group.len; i++) {
        const struct variant *variant = group.items[i];
        uint32_t build = by_build ? variant->build_id : 0;

        for (uint32_t seen = 0; key(variant) && seen < variant->sighting_count; seen++) {
            int64_t pid = variants->sightings.items[variant->first_sighting + seen].pid;
            const int64_t identity[] = {build, build ? 0 : pid, !build && variant->is_base};
            uint32_t run = intern_add(&runs, identity, sizeof(identity));

            if (run >= values.len)
                VEC_PUSH(&values, key(variant));
            if (values.items[run] != key(variant))
                return true;
        }
    }
    return false;
}

/* Releases and containers put builds of one binary at many paths. So files with one name are one
 * binary, unless a process has loaded two of them. */
static void settle_paths(const struct variants *variants, struct group group)
{
    FOR_EACH_PART(alike, group, by_dso) {
        if (!by_dso(alike.items[0]) || differ_in_one_run(variants, alike, by_binary, false))
            continue;
        for (size_t i = 1; i < alike.len; i++)
            alike.items[i]->traits[TRAIT_BINARY] = alike.items[0]->traits[TRAIT_BINARY];
    }
}

/* A header's function is the same in each binary that inlines it. */
static void settle_inlined(struct group group)
{
    FOR_EACH_PART(in_file, group, by_file) {
        bool is_inlined = false;

        for (size_t i = 0; i < in_file.len; i++)
            is_inlined |= in_file.items[i]->is_inlined;
        for (size_t i = 1; is_inlined && by_file(in_file.items[0]) && i < in_file.len; i++)
            in_file.items[i]->traits[TRAIT_BINARY] = in_file.items[0]->traits[TRAIT_BINARY];
    }
}

/* The kernel, the vDSO and the dynamic loader are in every process. */
static bool is_everywhere(const struct variants *variants, const struct variant *variant)
{
    const char *path = origins_path(&variants->binaries, variant->traits[TRAIT_BINARY]);
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;

    return !variant->is_script &&
           (*path == '[' || (text_starts_with(name, "ld-") && strstr(name, ".so")));
}

static bool is_from_installed_header(const struct variants *variants, const struct variant *variant)
{
    const char *path = origins_path(&variants->files, variant->traits[TRAIT_FILE]);

    return (variant->is_inlined || variant->link_name) &&
           (strstr(path, "/usr/include/") || strstr(path, "/usr/local/include/") ||
            strstr(path, "/include/c++/"));
}

/* The only function of `group` that a library's header may stand for, or NULL. */
static const struct variant *find_definition(const struct variants *variants, struct group group)
{
    const struct variant *found = NULL;

    for (size_t i = 0; i < group.len; i++) {
        const struct variant *variant = group.items[i];

        if (variant->is_script || !by_binary(variant) || is_everywhere(variants, variant) ||
            is_from_installed_header(variants, variant))
            continue;
        if (found && (by_binary(found) != by_binary(variant) || by_file(found) != by_file(variant)))
            return NULL;
        found = variant;
    }
    return found;
}

/* A library's headers put parts of its functions into the callers: glibc's checking wrapper of
 * `read`, or a member that libstdc++ also holds out of line. They are the library's function. */
static void settle_installed(const struct variants *variants, struct group group)
{
    FOR_EACH_PART(alike, group, by_signature) {
        const struct variant *definition = find_definition(variants, alike);

        for (size_t i = 0; definition && i < alike.len; i++) {
            if (!is_from_installed_header(variants, alike.items[i]))
                continue;
            alike.items[i]->traits[TRAIT_BINARY] = definition->traits[TRAIT_BINARY];
            alike.items[i]->traits[TRAIT_FILE] = definition->traits[TRAIT_FILE];
            alike.items[i]->traits[TRAIT_LINE] = 0;
        }
    }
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
        words.file = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;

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
    if (!splits(group, by_line) || !differ_in_one_run(variants, group, by_line, true)) {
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
        if (is_everywhere(variants, variant))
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
        settle_paths(variants, group);
        settle_files(variants, group);
        settle_inlined(group);
        settle_installed(variants, group);
        split_by_binary(variants, group);
        drop_needless_qualifiers(variants, group, shown);
    }
}
