#include "profile/timeline.h"

static int compare_moments(const void *left, const void *right)
{
    const struct profile_moment *a = left, *b = right;

    return a->time_ns != b->time_ns ? COMPARE(a->time_ns, b->time_ns) : COMPARE(a->cpu, b->cpu);
}

void timeline_sort(struct profile *profile)
{
    VEC_SORT(&profile->moments, compare_moments);
}

struct profile_moment *timeline_in_order(const struct profile *profile)
{
    struct profile_moment *copy =
        xmemdup(profile->moments.items, profile->moments.len * sizeof(*copy));

    vec_sort(copy, profile->moments.len, sizeof(*copy), compare_moments);
    return copy;
}

uint32_t *timeline_counts(const struct profile *profile)
{
    uint32_t *counts = xcalloc(profile_sample_count(profile), sizeof(*counts));

    VEC_FOR_EACH(moment, &profile->moments)
        counts[moment->sample]++;
    return counts;
}
