/* Adds profiles up. A file's frames merge wherever each profile had the file loaded. */
#pragma once

#include "base/pairs.h"
#include "profile/filter.h"
#include "profile/profile.h"

struct profile_merger;

/* `filter` is borrowed, and may be NULL. */
struct profile_merger *profile_merger_new(const struct profile_filter *filter);
void profile_merger_free(struct profile_merger *merger);

/* Adds a profile that comes later than those before it: its reading of the levels, if it has one,
 * takes the place of theirs. Refuses a profile whose sample types differ from theirs. */
MUST_USE struct error *profile_merger_add(struct profile_merger *merger,
                                          const struct profile *profile);

/* As profile_merger_add, for a profile of other processes or another host: its levels add too. */
MUST_USE struct error *profile_merger_add_beside(struct profile_merger *merger,
                                                 const struct profile *profile);

/* The sum, which the caller owns. The merger starts anew. */
struct profile *profile_merger_take(struct profile_merger *merger);

/* The sum so far, which stays the merger's. A caller may add samples to it, but no locations. */
struct profile *profile_merger_sum(const struct profile_merger *merger);

/* The sum's location for a marker such as [lost]. */
uint32_t profile_merger_marker(struct profile_merger *merger, const char *name);

/* Copies stacks and labels into the sum of a merger that has no filter, for samples whose values
 * are the caller's to add. `profile` must not change until the import has ended. */
struct profile_import;
struct profile_import *profile_import_begin(struct profile_merger *merger,
                                            const struct profile *profile);
void profile_import_end(struct profile_import *import);

/* Leaves out so many frames at the leaf, which must be as many for each sample of one stack. */
struct profile_sample profile_import_sample(struct profile_import *import, uint32_t sample,
                                            size_t skipped_frames);

struct profile_selection {
    const uint32_t *samples;
    size_t count;
    const struct pairs *labels; /* by label set: the text labels that take its place */
    size_t max_frames;          /* a longer stack keeps its leaf end, under [truncated] */
};

/* A copy of some samples, and of only what they refer to. The caller owns it. */
struct profile *profile_select(const struct profile *profile,
                               const struct profile_selection *selection);

/* The part of a mapping's start that tells it from others: 0 for a file or the kernel, whose code
 * is the same wherever it is loaded. */
uint64_t profile_mapping_fixed_start(const struct profile *profile, uint32_t mapping);
