#include "profile/values.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

static const char *type_name(const struct profile *profile, size_t index)
{
    return profile_string(profile, profile->sample_types.items[index].type);
}

static bool find_type(const struct profile *profile, const char *name, size_t *out)
{
    for (size_t i = 0; i < profile->sample_types.len; i++) {
        if (!strcmp(type_name(profile, i), name)) {
            *out = i;
            return true;
        }
    }
    return false;
}

static struct error *no_such_type(const struct profile *profile, const char *name)
{
    AUTO_FREE char *known = xstrdup(type_name(profile, 0));

    for (size_t i = 1; i < profile->sample_types.len; i++) {
        AUTO_FREE char *before = known;

        known = xasprintf("%s, %s", before, type_name(profile, i));
    }
    return error_new("no sample type is called '%s': the profile has %s", name, known);
}

static size_t declared_index(const struct profile *profile)
{
    size_t index = profile->sample_types.len - 1;

    if (profile->default_sample_type)
        find_type(profile, profile_string(profile, profile->default_sample_type), &index);
    return index;
}

size_t profile_count_index(const struct profile *profile)
{
    size_t index;

    return find_type(profile, "samples", &index) ? index : declared_index(profile);
}

size_t profile_default_index(const struct profile *profile)
{
    size_t index = declared_index(profile);

    /* A wall profile's samples count waits too. */
    if (!strcmp(type_name(profile, index), "cpu") &&
        strcmp(profile_string(profile, profile->period_type.type), "wall") != 0)
        find_type(profile, "samples", &index);
    return index;
}

struct error *profile_value_index(const struct profile *profile, const char *name, size_t *out)
{
    if (name)
        return find_type(profile, name, out) ? NULL : no_such_type(profile, name);
    *out = profile_default_index(profile);
    return NULL;
}

int64_t profile_value_total(const struct profile *profile, size_t index)
{
    int64_t total = 0;

    for (uint32_t i = 0; i < profile_sample_count(profile); i++)
        total = profile_value_add(total, profile_values(profile, i)[index]);
    return total;
}

int64_t profile_value_magnitude(const struct profile *profile, size_t index)
{
    int64_t sum = 0;

    for (uint32_t sample = 0; sample < profile_sample_count(profile); sample++) {
        int64_t value = profile_values(profile, sample)[index];

        sum = profile_value_add(sum, value == INT64_MIN ? INT64_MAX : llabs(value));
    }
    return sum;
}

uint64_t profile_samples_taken(const struct profile *profile)
{
    size_t index = profile_count_index(profile);
    const char *type = profile_string(profile, profile->sample_types.items[index].type);

    if (strcmp(type, "samples") != 0 && strcmp(type, "hits") != 0)
        return profile_sample_count(profile);
    return (uint64_t)profile_value_total(profile, index);
}
