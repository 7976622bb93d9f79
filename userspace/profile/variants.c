#include "profile/variants.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clone_suffix.h"
#include "base/text.h"
#include "profile/frames.h"
#include "profile/values.h"

#define RUST_HASH_SHAPE "17h0123456789abcdefE"
/* Each variant pays for its texts again, and a file can give one huge text to all its functions. */
#define TEXT_MAX_BYTES (8 * KIB)

static const char *const entry_names[] = {"_start", "main", "<module>", "{main}"};

struct name_use {
    uint32_t first;    /* its first variant, plus one */
    bool is_contested; /* another differs from that one in a trait */
};

struct gatherer {
    struct variants *out;
    struct intern builds;          /* a file's name and build ID */
    VEC(uint32_t) binary_of_build; /* the first path that it was seen at */
    VEC(struct name_use) names;    /* by text */
    bool has_contest;
    struct intern sightings;
    struct sighting *latest; /* by variant */
    bool *are_programs;      /* by binary */
};

static uint32_t add_text(struct variants *variants, const char *text)
{
    return intern_add(&variants->texts, text, strlen(text) + 1);
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

/* addr2line and its kin write question marks for a name or a file that they lack. */
static bool is_known(const char *text)
{
    return text[strspn(text, "?")];
}

static uint32_t add_binary(struct gatherer *gatherer, const struct profile *profile,
                           const struct profile_location *location, bool is_base)
{
    const struct profile_mapping *mapping = &profile->mappings.items[location->mapping];
    const char *path = profile_string(profile, mapping->path);
    struct origins *binaries = &gatherer->out->binaries;

    if (location->kind == FRAME_KERNEL && (!*path || text_starts_with(path, KERNEL_MAPPING_NAME) ||
                                           text_starts_with(basename(path), "vmlinux")))
        return origins_add(binaries, "[kernel]", is_base);
    if (!strcmp(path, FRAME_NAME_UNKNOWN))
        return 0;
    if (!mapping->build_id)
        return origins_add(binaries, path, is_base);

    /* Containers and hard links give one file several paths. */
    AUTO_FREE char *key =
        xasprintf("%s/%s", profile_string(profile, mapping->build_id), basename(path));
    uint32_t build = intern_add(&gatherer->builds, key, strlen(key));

    if (build >= gatherer->binary_of_build.len)
        VEC_PUSH(&gatherer->binary_of_build, origins_add(binaries, path, is_base));
    binaries->list.items[gatherer->binary_of_build.items[build]].is_in[is_base] = true;
    return gatherer->binary_of_build.items[build];
}

static bool is_rust(const char *symbol)
{
    size_t len = strlen(symbol), hash_len = strlen(RUST_HASH_SHAPE);

    return text_starts_with(symbol, "_R") ||
           (len > hash_len && text_starts_with(symbol + len - hash_len, "17h"));
}

static bool is_local_to_unit(const char *symbol)
{
    if (strstr(symbol, "_GLOBAL__N_") || text_starts_with(symbol, "_ZZ"))
        return true;
    /* An L before a name's length. Where a name itself holds such letters, files still match. */
    for (const char *at = symbol; (at = strchr(at, 'L')); at++) {
        if (at[1] >= '1' && at[1] <= '9')
            return true;
    }
    return false;
}

static void read_symbol(struct variants *variants, const char *system_name, struct variant *variant)
{
    if (!text_starts_with(system_name, "_Z") && !text_starts_with(system_name, "_R"))
        return;

    AUTO_FREE char *symbol = xstrdup(system_name);

    clone_suffixes_cut(symbol, true);
    if (is_rust(symbol)) { /* it has no overloads, and its hashes change with each build */
        variant->link_name = add_text(variants, symbol);
        return;
    }
    for (char *at = symbol; (at = strpbrk(at, "CD")); at++) {
        if (at[1] >= '0' && at[1] <= '5' && at[2] && strchr("EIB", at[2]))
            at[1] = '1';
    }
    variant->traits[TRAIT_SIGNATURE] = add_text(variants, symbol);
    if (!is_local_to_unit(symbol))
        variant->link_name = variant->traits[TRAIT_SIGNATURE];
}

static uint8_t entry_number(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(entry_names); i++) {
        if (!strcmp(name, entry_names[i]))
            return (uint8_t)(i + 1);
    }
    return 0;
}

static void add_variant(struct gatherer *gatherer, const struct profile *profile,
                        const struct profile_location *location, uint32_t index,
                        struct variant variant)
{
    struct variants *out = gatherer->out;
    const struct profile_function *function = profile_function(profile, index);
    const struct profile_mapping *mapping = &profile->mappings.items[location->mapping];
    const char *name = profile_string(profile, function->name ?: function->system_name);
    const char *file = profile_string(profile, function->filename);
    /* Go's names hold their package, and a function's wrapper has the function's name. */
    bool is_go = strchr(name, '.') && (ends_with(file, ".go") || ends_with(file, ".s") ||
                                       !strcmp(file, "<autogenerated>"));

    variant.name = add_text(out, name);
    variant.build_id = add_text(out, profile_string(profile, mapping->build_id));
    variant.shown_file = add_text(out, file);
    variant.lowest_line = UINT32_MAX;
    variant.entry = entry_number(name);
    variant.is_script = frame_kind_is_tier(location->kind);
    if (!variant.is_script) {
        variant.shown_dso = add_text(out, basename(profile_string(profile, mapping->path)));
        variant.traits[TRAIT_BINARY] = add_binary(gatherer, profile, location, variant.is_base);
        read_symbol(out, profile_string(profile, function->system_name), &variant);
    } else if (*file) { /* without one, it may be a binary's own code under a perf map's name */
        variant.traits[TRAIT_BINARY] = out->script_binary;
    }
    if (!is_go && is_known(file))
        variant.traits[TRAIT_FILE] = origins_add(&out->files, file, variant.is_base);
    if (!is_go && (is_known(file) || !*file))
        variant.traits[TRAIT_LINE] = function->start_line;
    VEC_PUSH(&out->list, variant);
    while (gatherer->names.len <= variant.name)
        VEC_PUSH(&gatherer->names, {0});

    struct name_use *use = &gatherer->names.items[variant.name];

    use->first = use->first ?: (uint32_t)out->list.len;
    if (memcmp(out->list.items[use->first - 1].traits, variant.traits, sizeof(variant.traits)) != 0)
        use->is_contested = gatherer->has_contest = true;
}

static bool fits(const struct profile *profile, uint32_t string)
{
    return intern_get(&profile->strings, string).len <= TEXT_MAX_BYTES + 1;
}

static bool is_eligible(const struct profile *profile, uint32_t index)
{
    const struct profile_function *function = profile_function(profile, index);

    return fits(profile, function->name) && fits(profile, function->system_name) &&
           fits(profile, function->filename) &&
           is_known(profile_string(profile, function->name ?: function->system_name));
}

static void add_profile(struct gatherer *gatherer, const struct profile *profile, bool is_base)
{
    struct variants *out = gatherer->out;
    AUTO(intern_free) struct intern keys = {0};
    uint32_t *of_lines = xcalloc(profile->lines.len + 1, sizeof(*of_lines));
    uint32_t first = (uint32_t)out->list.len;

    memset(of_lines, 0xff, profile->lines.len * sizeof(*of_lines));
    VEC_PUSH(&out->of_lines, of_lines);
    for (uint32_t index = 0; index < profile->locations.len; index++) {
        const struct profile_location *location = &profile->locations.items[index];
        const struct profile_mapping *mapping = &profile->mappings.items[location->mapping];

        if (location->kind == FRAME_MARKER || !fits(profile, mapping->path) ||
            !fits(profile, mapping->build_id) || frames_is_unnamed(profile, index))
            continue;
        for (uint32_t i = 0; i < location->line_count; i++) {
            const struct profile_line *line = &profile->lines.items[location->first_line + i];
            bool is_inlined = i + 1 < location->line_count;

            if (!is_eligible(profile, line->function))
                continue;

            const uint32_t key[] = {line->function, location->mapping, location->kind, is_inlined};
            uint32_t number = first + intern_add(&keys, key, sizeof(key));

            if (number >= out->list.len)
                add_variant(gatherer, profile, location, line->function,
                            (struct variant){.is_base = is_base, .is_inlined = is_inlined});
            if (line->line)
                out->list.items[number].lowest_line =
                    MIN(out->list.items[number].lowest_line, line->line);
            of_lines[location->first_line + i] = number;
        }
    }
}

static bool is_program(const char *path)
{
    return *path && *path != '[' && !strstr(basename(path), ".so");
}

/* Where a stack starts. An interpreter's `main` gives way to a script's. */
struct entries {
    uint32_t binary;   /* the outermost program */
    uint32_t files[2]; /* of the outermost entry, native and script */
    struct variant *named[ARRAY_LEN(entry_names)];
};

static void note_entry(struct variant *variant, struct entries *entries)
{
    struct variant **named = &entries->named[variant->entry - 1];

    if (variant->traits[TRAIT_FILE] && variant->entry != entry_number("_start"))
        entries->files[variant->is_script] = variant->traits[TRAIT_FILE];
    if (!*named || variant->is_script >= (*named)->is_script)
        *named = variant;
}

static void walk_stack(struct gatherer *gatherer, const struct profile *profile,
                       const uint32_t *of_lines, struct profile_stack stack,
                       struct sighting process, double share)
{
    struct variants *out = gatherer->out;
    struct entries entries = {0};

    for (size_t depth = 0; depth < stack.len; depth++) {
        const struct profile_location *location = &profile->locations.items[stack.locations[depth]];

        for (uint32_t i = 0; i < location->line_count; i++) {
            process.variant = of_lines[location->first_line + i];
            if (process.variant == NO_VARIANT)
                continue;

            struct variant *variant = &out->list.items[process.variant];

            if (gatherer->are_programs[variant->traits[TRAIT_BINARY]])
                entries.binary = variant->traits[TRAIT_BINARY];
            if (variant->entry)
                note_entry(variant, &entries);
            if (gatherer->names.items[variant->name].is_contested &&
                memcmp(&gatherer->latest[process.variant], &process, sizeof(process)) != 0) {
                gatherer->latest[process.variant] = process;
                intern_add(&gatherer->sightings, &process, sizeof(process));
            }
        }
    }
    out->binaries.list.items[entries.binary].entries += share;
    out->files.list.items[entries.files[false]].entries += share;
    out->files.list.items[entries.files[true]].entries += share;
    for (size_t i = 0; i < ARRAY_LEN(entries.named); i++) {
        if (entries.named[i])
            entries.named[i]->starts += share;
    }
}

static void walk_samples(struct gatherer *gatherer, const struct profile *profile,
                         const uint32_t *of_lines)
{
    size_t value = profile_sample_count(profile) ? profile_default_index(profile) : 0;
    double whole = (double)profile_value_magnitude(profile, value) ?: 1;
    struct sighting process = {0};
    uint32_t labels = 0;

    for (uint32_t index = 0; index < profile_sample_count(profile); index++) {
        struct profile_sample sample = profile_sample(profile, index);

        if (sample.labels != labels) {
            const struct profile_label *comm = profile_find_label(profile, sample.labels, "comm");
            const struct profile_label *pid = profile_find_label(profile, sample.labels, "pid");
            uint32_t name = comm && fits(profile, comm->text) ? comm->text : 0;

            process.comm = add_text(gatherer->out, profile_string(profile, name));
            process.pid = pid ? pid->number : 0;
            labels = sample.labels;
        }
        walk_stack(gatherer, profile, of_lines, profile_stack(profile, sample.stack), process,
                   fabs((double)profile_values(profile, index)[value]) / whole);
    }
}

static int compare_sightings(const void *left, const void *right)
{
    return COMPARE(((const struct sighting *)left)->variant,
                   ((const struct sighting *)right)->variant);
}

static void add_sightings(struct gatherer *gatherer, const struct profile *const *profiles,
                          size_t count, const struct profile *base)
{
    struct variants *out = gatherer->out;
    AUTO_FREE struct sighting *latest = xcalloc(out->list.len + 1, sizeof(*latest));
    AUTO_FREE bool *are_programs = xcalloc(out->binaries.list.len, sizeof(*are_programs));

    memset(latest, 0xff, out->list.len * sizeof(*latest));
    for (uint32_t binary = 0; binary < out->binaries.list.len; binary++)
        are_programs[binary] = is_program(origins_path(&out->binaries, binary));
    gatherer->latest = latest;
    gatherer->are_programs = are_programs;
    for (size_t i = 0; i < out->of_lines.len; i++)
        walk_samples(gatherer, i < count ? profiles[i] : base, out->of_lines.items[i]);
    for (uint32_t i = 0; i < intern_count(&gatherer->sightings); i++)
        VEC_APPEND(&out->sightings, intern_get(&gatherer->sightings, i).data, 1);
    VEC_SORT(&out->sightings, compare_sightings);
    for (uint32_t i = (uint32_t)out->sightings.len; i--;) {
        struct variant *variant = &out->list.items[out->sightings.items[i].variant];

        variant->first_sighting = i;
        variant->sighting_count++;
    }
}

void variants_collect(const struct profile *const *profiles, size_t count,
                      const struct profile *base, struct variants *out)
{
    struct gatherer gatherer = {.out = out};

    add_text(out, "");
    origins_add(&out->files, "", false);
    out->binaries.are_binaries = true;
    out->script_binary = origins_add(&out->binaries, INTERPRETED_MAPPING_NAME, false);
    origins_add(&out->binaries, INTERPRETED_MAPPING_NAME, true);
    for (size_t i = 0; i < count; i++)
        add_profile(&gatherer, profiles[i], false);
    if (base)
        add_profile(&gatherer, base, true);
    if (gatherer.has_contest)
        add_sightings(&gatherer, profiles, count, base);
    if (base) {
        origins_pair(&out->binaries);
        origins_pair(&out->files);
    }
    VEC_FOR_EACH(variant, &out->list) {
        variant->traits[TRAIT_BINARY] =
            origins_paired(&out->binaries, variant->traits[TRAIT_BINARY]);
        variant->traits[TRAIT_FILE] = origins_paired(&out->files, variant->traits[TRAIT_FILE]);
    }
    intern_free(&gatherer.builds);
    intern_free(&gatherer.sightings);
    VEC_FREE(&gatherer.binary_of_build);
    VEC_FREE(&gatherer.names);
}

void variants_free(struct variants *variants)
{
    VEC_FOR_EACH(variant, &variants->list)
        free(variant->qualifier);
    VEC_FOR_EACH(of_lines, &variants->of_lines)
        free(*of_lines);
    VEC_FREE(&variants->list);
    VEC_FREE(&variants->sightings);
    VEC_FREE(&variants->of_lines);
    intern_free(&variants->texts);
    origins_free(&variants->binaries);
    origins_free(&variants->files);
}
