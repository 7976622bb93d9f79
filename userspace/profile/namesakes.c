#include "profile/namesakes.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/text.h"

static const char *qualifier_of(const struct variants *variants, size_t profile, size_t line)
{
    uint32_t variant = variants->of_lines.items[profile][line];

    return variant == NO_VARIANT ? NULL : variants->list.items[variant].qualifier;
}

static void rename_lines(const struct variants *variants, size_t index, struct profile *profile)
{
    AUTO_FREE uint32_t *renamed = xcalloc(variants->list.len + 1, sizeof(*renamed)); /* plus one */

    for (size_t i = 0; i < profile->lines.len; i++) {
        const char *qualifier = qualifier_of(variants, index, i);
        uint32_t variant = variants->of_lines.items[index][i];

        if (!qualifier)
            continue;
        if (!renamed[variant]) {
            struct profile_function function =
                *profile_function(profile, profile->lines.items[i].function);
            AUTO_FREE char *name = xasprintf(
                "%s [%s]", variants_text(variants, variants->list.items[variant].name), qualifier);

            function.system_name = function.system_name ?: function.name;
            function.name = profile_add_string(profile, name);
            renamed[variant] = profile_add_function(profile, &function) + 1;
        }
        profile->lines.items[i].function = renamed[variant] - 1;
    }
}

void namesakes_tell_apart(struct profile *profile, struct profile *base, unsigned shown)
{
    AUTO(variants_free) struct variants variants = {0};

    base = base == profile ? NULL : base;
    variants_collect(&(const struct profile *){profile}, 1, base, &variants);
    qualify_variants(&variants, shown);
    rename_lines(&variants, 0, profile);
    if (base)
        rename_lines(&variants, 1, base);
}

size_t namesakes_bare_length(const char *name)
{
    const char *bracket = strrchr(name, '[');

    if (bracket && bracket > name + 1 && bracket[-1] == ' ' && name[strlen(name) - 1] == ']')
        return (size_t)(bracket - 1 - name);
    return strlen(name);
}

bool namesakes_match(const char *name, const char *bare)
{
    if (!text_starts_with(name, bare))
        return false;
    name += strlen(bare);
    return !*name || (text_starts_with(name, " [") && name[strlen(name) - 1] == ']');
}

static uint64_t digest_names(const struct variants *variants, size_t index,
                             const struct profile *profile)
{
    uint64_t digest = 0;

    for (size_t i = 0; i < profile->lines.len; i++) {
        const char *qualifier = qualifier_of(variants, index, i);

        if (qualifier)
            digest = hash_combine(digest + i, hash_bytes(qualifier, strlen(qualifier))) | 1;
    }
    return digest;
}

static struct intern copy_table(const struct intern *table)
{
    struct intern copy = {0};

    for (uint32_t i = 0; i < intern_count(table); i++)
        intern_add(&copy, intern_get(table, i).data, intern_get(table, i).len);
    return copy;
}

/* The copy owns only the tables that renaming changes, and borrows the rest. */
static struct profile *copy_names(const struct profile *profile)
{
    struct profile *copy = xmemdup(profile, sizeof(*profile));

    copy->strings = copy_table(&profile->strings);
    copy->functions = copy_table(&profile->functions);
    memset(&copy->lines, 0, sizeof(copy->lines));
    VEC_APPEND(&copy->lines, profile->lines.items, profile->lines.len);
    return copy;
}

void namesakes_find(const struct profile *const *profiles, size_t count, const struct profile *base,
                    unsigned shown, struct namesakes *out)
{
    AUTO(variants_free) struct variants variants = {0};

    variants_collect(profiles, count, base, &variants);
    qualify_variants(&variants, shown);
    for (size_t i = 0; i < variants.of_lines.len; i++) {
        const struct profile *profile = i < count ? profiles[i] : base;
        uint64_t digest = digest_names(&variants, i, profile);

        if (digest) {
            struct profile *copy = copy_names(profile);

            rename_lines(&variants, i, copy);
            VEC_PUSH(&out->copies, copy);
            profile = copy;
        }
        VEC_PUSH(&out->profiles, profile);
        VEC_PUSH(&out->digests, digest);
    }
}

void namesakes_free(struct namesakes *namesakes)
{
    VEC_FOR_EACH(copy, &namesakes->copies) {
        intern_free(&(*copy)->strings);
        intern_free(&(*copy)->functions);
        VEC_FREE(&(*copy)->lines);
        free(*copy);
    }
    VEC_FREE(&namesakes->copies);
    VEC_FREE(&namesakes->profiles);
    VEC_FREE(&namesakes->digests);
}
