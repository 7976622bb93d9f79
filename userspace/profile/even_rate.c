#include "profile/even_rate.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "profile/timeline.h"
#include "profile/values.h"

#define MAX_ADDED_SAMPLES 1000000

/* 0 for a difference, which has no rate. */
static int64_t shortest_tick_ns(const struct profile *profile, size_t count, size_t cpu)
{
    int64_t shortest = INT64_MAX;

    for (uint32_t i = 0; i < profile_sample_count(profile); i++) {
        const int64_t *values = profile_values(profile, i);

        if (values[count] < 0 || values[cpu] < 0)
            return 0;
        if (values[count] && values[cpu])
            shortest = MIN(shortest, values[cpu] / values[count]);
    }
    return shortest;
}

static void repeat_moments(const struct profile *profile, size_t count, struct profile *even)
{
    AUTO_FREE uint32_t *totals = timeline_counts(profile);
    AUTO_FREE uint32_t *seen = xcalloc(profile_sample_count(profile), sizeof(*seen));

    VEC_FOR_EACH(moment, &profile->moments) {
        int64_t copies = timeline_share(profile_values(even, moment->sample)[count],
                                        seen[moment->sample]++, totals[moment->sample]);

        while (copies--)
            VEC_PUSH(&even->moments, *moment);
    }
}

struct profile *even_rate_new(const struct profile *profile)
{
    size_t count, cpu;

    if (!profile_has_mixed_rates(profile))
        return NULL;
    count = profile_count_index(profile);
    error_free(profile_value_index(profile, "cpu", &cpu));

    int64_t tick_ns = shortest_tick_ns(profile, count, cpu), total_ns = 0, given = 0;

    if (!tick_ns || profile_value_total(profile, cpu) / tick_ns >
                        MAX_ADDED_SAMPLES + (int64_t)profile->moments.len)
        return NULL;

    struct profile *even = xmemdup(profile, sizeof(*profile));

    memset(&even->values, 0, sizeof(even->values));
    memset(&even->moments, 0, sizeof(even->moments));
    VEC_APPEND(&even->values, profile->values.items, profile->values.len);
    /* What rounding takes from one sample goes to the next. */
    for (size_t at = 0; at < even->values.len; at += even->sample_types.len) {
        total_ns = profile_value_add(total_ns, even->values.items[at + cpu]);
        even->values.items[at + count] = total_ns / tick_ns - given;
        given = total_ns / tick_ns;
    }
    repeat_moments(profile, count, even);
    return even;
}

void even_rate_release(struct profile **even)
{
    if (!*even)
        return;
    VEC_FREE(&(*even)->values);
    VEC_FREE(&(*even)->moments);
    free(TAKE(*even));
}
