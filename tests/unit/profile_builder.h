/* Builds small CPU profiles from names. */
#pragma once

#include <string.h>

#include "profile/profile.h"

#define PERIOD_NS 1000

static inline struct profile *cpu_profile_new(void)
{
    struct profile *profile = profile_new();
    struct value_type cpu = {profile_add_string(profile, "cpu"),
                             profile_add_string(profile, "nanoseconds")};

    VEC_PUSH(&profile->sample_types,
             {profile_add_string(profile, "samples"), profile_add_string(profile, "count")});
    VEC_PUSH(&profile->sample_types, cpu);
    profile->default_sample_type = cpu.type;
    profile->period_type = cpu;
    profile->period = PERIOD_NS;
    return profile;
}

static inline uint32_t add_counted(struct profile *profile, const char *comm,
                                   const uint32_t *locations, size_t depth, int64_t count)
{
    struct profile_label labels[] = {
        {.key = profile_add_string(profile, "comm"), .text = profile_add_string(profile, comm)},
        {.key = profile_add_string(profile, "pid")},
    };
    struct profile_sample sample = {profile_add_stack(profile, locations, depth),
                                    profile_add_labels(profile, labels, ARRAY_LEN(labels))};

    return profile_add_sample(profile, sample, (int64_t[]){count, count * PERIOD_NS});
}

/* `names` runs leaf first, with '|' between frames. Each frame gets a new location. */
static inline void add_named(struct profile *profile, const char *comm, const char *names,
                             int64_t count)
{
    AUTO_FREE char *copy = xstrdup(names);
    AUTO_VEC VEC(uint32_t) locations = {0};

    for (char *rest = copy; rest;) {
        uint32_t location = profile_add_location(profile, 0, 0, FRAME_NATIVE);

        profile_set_name(profile, location, strsep(&rest, "|"));
        VEC_PUSH(&locations, location);
    }
    add_counted(profile, comm, locations.items, locations.len, count);
}
