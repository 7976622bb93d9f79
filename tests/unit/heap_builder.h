/* Builds small heap profiles from names. */
#pragma once

#include "profile/levels.h"
#include "profile/profile.h"

#define HEAP_RATE 524288

/* With `is_beside_cpu` it is an agent's profile of two streams. */
static inline struct profile *heap_profile_new(bool is_beside_cpu)
{
    struct profile *profile = profile_new();

    if (is_beside_cpu) {
        profile_add_sample_type(profile, "samples", "count");
        profile_add_sample_type(profile, "cpu", "nanoseconds");
    }
    profile_add_sample_type(profile, TYPE_ALLOC_OBJECTS, "count");
    profile_add_sample_type(profile, TYPE_ALLOC_SPACE, "bytes");
    profile_add_sample_type(profile, TYPE_INUSE_OBJECTS, "count");
    profile_add_sample_type(profile, TYPE_INUSE_SPACE, "bytes");
    profile->default_sample_type =
        profile_add_string(profile, is_beside_cpu ? "cpu" : TYPE_INUSE_SPACE);
    if (is_beside_cpu) {
        profile->period_type = profile->sample_types.items[1];
        profile->period = 10000000;
        heap_set_stream_rate(profile, HEAP_RATE);
    } else {
        profile->period_type.type = profile_add_string(profile, HEAP_PERIOD_TYPE);
        profile->period_type.unit = profile_add_string(profile, "bytes");
        profile->period = HEAP_RATE;
    }
    return profile;
}

struct heap_site {
    const char *comm;
    int64_t pid;
    const char *function;
    int64_t size; /* of each block */
    int64_t allocated, held;
    int64_t ticks;
};

static inline void add_heap_site(struct profile *profile, struct heap_site site)
{
    struct profile_label labels[] = {
        {.key = profile_add_string(profile, "comm"),
         .text = profile_add_string(profile, site.comm)},
        {.key = profile_add_string(profile, "pid"), .number = site.pid},
    };
    uint32_t frames[] = {profile_add_location(profile, 0, 0, FRAME_NATIVE),
                         profile_add_location(profile, 0, 0, FRAME_NATIVE)};
    int64_t values[] = {site.ticks,     site.ticks * profile->period,
                        site.allocated, site.allocated * site.size,
                        site.held,      site.held * site.size};

    profile_set_name(profile, frames[0], site.function);
    profile_set_name(profile, frames[1], "main");
    profile_add_sample(profile,
                       (struct profile_sample){profile_add_stack(profile, frames, 2),
                                               profile_add_labels(profile, labels, 2)},
                       values + ARRAY_LEN(values) - profile->sample_types.len);
}
