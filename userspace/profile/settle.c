#include "profile/settle.h"

#include <string.h>

static uint64_t by_dso(const struct variant *variant)
{
    return variant->shown_dso;
}

/* Within a binary, the variants of one function agree in this. */
static uint64_t by_anchor(const struct variant *variant)
{
    return variant->link_name ? 1ULL << 33 | variant->link_name : by_side_and_line(variant);
}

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
        if (by_file(group.items[i]) || best->link_name || by_line(best))
            group.items[i]->traits[TRAIT_FILE] = best->traits[TRAIT_FILE];
    }
}

/* The table that gave a variant its file. */
enum file_table {
    TABLE_NONE,
    TABLE_LINES,
    TABLE_SYMBOLS, /* or from a row for line 0, until drop_stray_files */
};

static uint64_t by_table(const struct variant *variant)
{
    if (!by_file(variant))
        return TABLE_NONE;
    return variant->lowest_line == UINT32_MAX ? TABLE_SYMBOLS : TABLE_LINES;
}

static bool has_table(struct group group, enum file_table table)
{
    for (size_t i = 0; i < group.len; i++) {
        if (by_table(group.items[i]) == table)
            return true;
    }
    return false;
}

/* Clang puts code of no line on line 0 of whichever file came before it. A symbol table's file has
 * no folder. */
static void drop_stray_files(const struct variants *variants, struct group group)
{
    for (size_t i = 0; i < group.len; i++) {
        struct variant *variant = group.items[i];
        const char *path = origins_path(&variants->files, variant->traits[TRAIT_FILE]);

        if (by_table(variant) == TABLE_SYMBOLS && (variant->is_inlined || strchr(path, '/')))
            variant->traits[TRAIT_FILE] = 0;
    }
}

/* Whether the binary was read once with DWARF and once without. The other way to get both tables
 * is that only some units have DWARF: then one process shows both, and no file has both. */
static bool was_read_both_ways(const struct variants *variants, struct group group)
{
    AUTO(intern_free) struct intern units = {0};
    uint32_t number;

    FOR_EACH_PART(part, group, by_table) {
        for (size_t i = 0; by_table(part.items[0]) && i < part.len; i++) {
            const char *name =
                basename(origins_path(&variants->files, part.items[i]->traits[TRAIT_FILE]));

            if (by_table(part.items[0]) == TABLE_LINES)
                intern_add(&units, name, strlen(name));
            else if (intern_find(&units, name, strlen(name), &number))
                return true;
        }
    }
    return !group_differs_in_one_run(variants, group, by_table, false);
}

/* The two tables name different files for a header's function, and the symbols name none for a
 * global one. So the namesakes of such readings cannot be matched, and only their sum is known. */
static void settle_tables(const struct variants *variants, struct group group)
{
    if (!has_table(group, TABLE_LINES))
        return;
    drop_stray_files(variants, group);
    if (!has_table(group, TABLE_SYMBOLS) || !was_read_both_ways(variants, group))
        return;
    for (size_t i = 0; i < group.len; i++)
        group.items[i]->traits[TRAIT_FILE] = group.items[i]->traits[TRAIT_LINE] = 0;
}

static void settle_files(const struct variants *variants, struct group group)
{
    FOR_EACH_PART(in_binary, group, by_binary) {
        if (!by_binary(in_binary.items[0]) || in_binary.items[0]->is_script)
            continue;
        settle_tables(variants, in_binary);
        FOR_EACH_PART(anchored, in_binary, by_anchor)
            settle_file(variants, anchored);
    }
}

/* Releases and containers put builds of one binary at many paths. So files with one name are one
 * binary, unless a process has loaded two of them. */
static void settle_paths(const struct variants *variants, struct group group)
{
    FOR_EACH_PART(alike, group, by_dso) {
        if (!by_dso(alike.items[0]) || group_differs_in_one_run(variants, alike, by_binary, false))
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

        if (variant->is_script || !by_binary(variant) || variant_is_everywhere(variants, variant) ||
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

void settle_traits(const struct variants *variants, struct group group)
{
    settle_paths(variants, group);
    settle_files(variants, group);
    settle_inlined(group);
    settle_installed(variants, group);
}
