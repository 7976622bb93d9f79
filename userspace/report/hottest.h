/* The functions in which a profile spends most. */
#pragma once

#include "profile/profile.h"

struct hot_function {
    const char *name; /* the profile's own; pass it through text_for_terminal to show it */
    int64_t self;     /* of the samples whose leaf it is */
    int64_t total;    /* of the samples that hold it anywhere, each once */
};

/* Fills `out` with at most `max` functions, highest self value first, and returns how many.
 * Functions with one name are one function. Values are those of profile_count_index, and `*sum`
 * gets their sum over the whole profile. */
size_t hottest_functions(const struct profile *profile, struct hot_function *out, size_t max,
                         int64_t *sum);
