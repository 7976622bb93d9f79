#include "profile/sample_types.h"

#include <stdlib.h>
#include <string.h>

struct profile *sample_types_copy(const struct profile *profile)
{
    struct profile *copy = profile_new();

    VEC_FOR_EACH(type, &profile->sample_types) {
        profile_add_sample_type(copy, profile_string(profile, type->type),
                                profile_string(profile, type->unit));
    }
    return copy;
}

/* Where `profile` has type `index` of `other`. It starts at `index`, so that repeats pair up. */
static bool find(const struct profile *profile, const struct profile *other, size_t index,
                 size_t *out)
{
    struct value_type wanted = other->sample_types.items[index];

    for (size_t i = 0; i < profile->sample_types.len; i++) {
        *out = (index + i) % profile->sample_types.len;

        struct value_type type = profile->sample_types.items[*out];

        if (!strcmp(profile_string(profile, type.type), profile_string(other, wanted.type)) &&
            !strcmp(profile_string(profile, type.unit), profile_string(other, wanted.unit)))
            return true;
    }
    return false;
}

bool sample_types_include(const struct profile *profile, const struct profile *other)
{
    for (size_t i = 0, place; i < other->sample_types.len; i++) {
        if (!find(profile, other, i, &place))
            return false;
    }
    return true;
}

void sample_types_keep(struct profile *profile, const struct profile *other)
{
    size_t width = other->sample_types.len, count = profile_sample_count(profile);
    struct value_type *types = xcalloc(width, sizeof(*types));
    int64_t *values = xcalloc(count * width, sizeof(*values));
    uint32_t default_type = 0;

    for (size_t i = 0, place = 0; i < width; i++) {
        find(profile, other, i, &place);
        types[i] = profile->sample_types.items[place];
        if (types[i].type == profile->default_sample_type)
            default_type = types[i].type;
        for (uint32_t sample = 0; sample < count; sample++)
            values[sample * width + i] = profile_values(profile, sample)[place];
    }
    free(profile->sample_types.items);
    free(profile->values.items);
    profile->sample_types = (__typeof__(profile->sample_types)){types, width, width};
    profile->values = (__typeof__(profile->values)){values, count * width, count * width};
    profile->default_sample_type = default_type;
}

void sample_types_derive(struct profile *profile, struct value_type type, size_t index,
                         int64_t factor)
{
    size_t width = profile->sample_types.len;
    AUTO_FREE int64_t *old = TAKE(profile->values.items);

    VEC_FREE(&profile->values);
    VEC_PUSH(&profile->sample_types, type);
    for (size_t sample = 0; sample < profile_sample_count(profile); sample++) {
        int64_t value = old[sample * width + index], product;

        if (__builtin_mul_overflow(value, factor, &product))
            product = (value < 0) != (factor < 0) ? INT64_MIN : INT64_MAX;
        VEC_APPEND(&profile->values, old + sample * width, width);
        VEC_PUSH(&profile->values, product);
    }
}

char *sample_types_text(const struct profile *profile)
{
    char *text = xstrdup("");

    VEC_FOR_EACH(type, &profile->sample_types) {
        AUTO_FREE char *before = text;

        text = xasprintf("%s%s%s/%s", before, *before ? ", " : "",
                         profile_string(profile, type->type), profile_string(profile, type->unit));
    }
    return text;
}
