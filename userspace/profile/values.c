#include "profile/values.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "profile/streams.h"

const char *profile_type_name(const struct profile *profile, size_t index)
{
    return profile_string(profile, profile->sample_types.items[index].type);
}

static bool find_type(const struct profile *profile, const char *name, size_t *out)
{
    for (size_t i = 0; i < profile->sample_types.len; i++) {
        if (!strcmp(profile_type_name(profile, i), name)) {
            *out = i;
            return true;
        }
    }
    return false;
}

static struct error *no_such_type(const struct profile *profile, const char *name)
{
    AUTO_FREE char *known = xstrdup(profile_type_name(profile, 0));

    for (size_t i = 1; i < profile->sample_types.len; i++) {
        AUTO_FREE char *before = known;

        known = xasprintf("%s, %s", before, profile_type_name(profile, i));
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

/* A wall profile's samples count waits too. */
static bool find_ticks(const struct profile *profile, size_t *samples, size_t *cpu)
{
    return find_type(profile, "samples", samples) && find_type(profile, "cpu", cpu) &&
           strcmp(profile_string(profile, profile->period_type.type), "wall") != 0;
}

/* The time of one sample, rounded down, or 0 without samples. Returns false where it varies. */
static bool find_one_rate(const struct profile *profile, size_t samples, size_t cpu, int64_t *tick)
{
    *tick = 0;
    for (uint32_t i = 0; i < profile_sample_count(profile) && !*tick; i++) {
        const int64_t *values = profile_values(profile, i);

        *tick = values[samples] > 0 && values[cpu] > 0 ? values[cpu] / values[samples] : 0;
    }
    for (uint32_t i = 0; i < profile_sample_count(profile) && *tick; i++) {
        const int64_t *values = profile_values(profile, i);
        __int128 count = values[samples], excess = values[cpu] - count * *tick;
        /* A difference's base was scaled, and each of its values rounded on its own. */
        __int128 slack = values[cpu] < 0 ? *tick - count : count;

        if (excess > slack || -excess > slack)
            return false;
    }
    return true;
}

int64_t profile_tick_ns(const struct profile *profile)
{
    size_t samples, cpu;
    int64_t tick;

    return find_ticks(profile, &samples, &cpu) &&
                   profile->period_type.type == profile->sample_types.items[cpu].type &&
                   find_one_rate(profile, samples, cpu, &tick)
               ? tick
               : 0;
}

bool profile_has_mixed_rates(const struct profile *profile)
{
    size_t samples, cpu;
    int64_t tick;

    if (!find_ticks(profile, &samples, &cpu) || find_one_rate(profile, samples, cpu, &tick))
        return false;
    /* A sum's period is the longest of its parts'. Where a sample exceeds the period, the periods
     * vary within one recording, and that counts its samples as perf's own tools do. */
    for (uint32_t i = 0; profile->period > 0 && i < profile_sample_count(profile); i++) {
        const int64_t *values = profile_values(profile, i);

        if (values[samples] > 0 && values[cpu] / values[samples] > profile->period)
            return false;
    }
    return true;
}

size_t profile_default_index(const struct profile *profile)
{
    size_t index = declared_index(profile), samples, cpu;

    if (!find_ticks(profile, &samples, &cpu) || (index != samples && index != cpu))
        return index;
    return profile_has_mixed_rates(profile) ? cpu : samples;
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
    const char *type = profile_type_name(profile, index);
    uint64_t taken = 0;

    VEC_FOR_EACH(count, &profile->taken)
        taken += (uint64_t)*count;
    if (taken)
        return taken;
    if (strcmp(type, "samples") != 0 && strcmp(type, "hits") != 0)
        return profile_sample_count(profile);
    for (size_t i = 0; i < profile->sample_types.len; i++) {
        if (i == index || stream_is_count_type(profile_type_name(profile, i)))
            taken += (uint64_t)profile_value_total(profile, i);
    }
    return taken;
}
