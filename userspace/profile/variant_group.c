#include "profile/variant_group.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* Among equals, the order in which they were collected holds, so the base's come last. */
static int compare_keys(const void *left, const void *right, void *context)
{
    const struct variant *a = *(struct variant *const *)left, *b = *(struct variant *const *)right;
    variant_key key = *(variant_key *)context;

    return COMPARE(key(a), key(b)) ?: COMPARE(a, b);
}

struct group group_sorted(struct group group, variant_key key)
{
    if (group.len > 1)
        qsort_r((void *)group.items, group.len, sizeof(struct variant *), compare_keys,
                (void *)&key);
    return group;
}

struct group group_next_part(struct group *rest, variant_key key)
{
    struct group part = {rest->items, 0};

    while (part.len < rest->len && key(rest->items[part.len]) == key(rest->items[0]))
        part.len++;
    *rest = (struct group){rest->items + part.len, rest->len - part.len};
    return part;
}

bool group_differs_in_one_run(const struct variants *variants, struct group group, variant_key key,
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

bool variant_is_everywhere(const struct variants *variants, const struct variant *variant)
{
    const char *path = origins_path(&variants->binaries, variant->traits[TRAIT_BINARY]);
    const char *name = basename(path);

    return !variant->is_script &&
           (*path == '[' || (text_starts_with(name, "ld-") && strstr(name, ".so")));
}
