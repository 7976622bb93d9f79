/* Compares and narrows what profiles measure. Two types are equal if their names and units are. */
#pragma once

#include "profile/profile.h"

/* A new profile with the sample types of `profile`, and nothing else. */
struct profile *sample_types_copy(const struct profile *profile);

/* Whether `profile` has every type of `other`. */
bool sample_types_include(const struct profile *profile, const struct profile *other);

/* Leaves `profile` with the types of `other`, all of which it has, in the order of `other`. */
void sample_types_keep(struct profile *profile, const struct profile *other);

/* Adds a type whose values are those of type `index` times `factor`. */
void sample_types_derive(struct profile *profile, struct value_type type, size_t index,
                         int64_t factor);

/* "samples/count, cpu/nanoseconds". Caller frees. */
char *sample_types_text(const struct profile *profile);
