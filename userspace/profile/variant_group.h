/* Sorts variants into groups by their traits, for profile/settle.c and profile/qualify.c. */
#pragma once

#include "profile/variants.h"

/* Variants that lie side by side in a sorted list. */
struct group {
    struct variant **items;
    size_t len;
};

typedef uint64_t (*variant_key)(const struct variant *variant);

static inline uint64_t by_binary(const struct variant *variant)
{
    return variant->traits[TRAIT_BINARY];
}

static inline uint64_t by_file(const struct variant *variant)
{
    return variant->traits[TRAIT_FILE];
}

static inline uint64_t by_signature(const struct variant *variant)
{
    return variant->traits[TRAIT_SIGNATURE];
}

static inline uint64_t by_line(const struct variant *variant)
{
    return variant->traits[TRAIT_LINE];
}

static inline uint64_t by_side_and_line(const struct variant *variant)
{
    return (uint64_t)variant->is_base << 32 | variant->traits[TRAIT_LINE];
}

/* Sorts it in place. */
struct group group_sorted(struct group group, variant_key key);

/* Takes the variants with the first key off `rest`. */
struct group group_next_part(struct group *rest, variant_key key);

#define FOR_EACH_PART(part, whole, key)                                                            \
    for (struct group rest_##part = group_sorted(whole, key), part;                                \
         (part = group_next_part(&rest_##part, key)).len;)

/* Whether one process shows two values of `key`. With `by_build`, so does one build. */
bool group_differs_in_one_run(const struct variants *variants, struct group group, variant_key key,
                              bool by_build);

/* The kernel, the vDSO and the dynamic loader are in every process. */
bool variant_is_everywhere(const struct variants *variants, const struct variant *variant);
