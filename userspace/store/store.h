/* The history of one host's profiles, in a folder. One writer; any number of readers. */
#pragma once

#include <stdint.h>

#include "base/notice.h"
#include "profile/filter.h"
#include "profile/profile.h"

struct store;
struct store_snapshot;

struct store_limits {
    uint64_t retention_ns;
    uint64_t max_bytes;
};

struct store_stats {
    uint64_t bytes;
    uint64_t intervals_written;
    uint64_t write_failures;
    uint64_t dropped_samples; /* of the intervals that failed */
};

/* Makes the folder, private, if need be. Refuses one that another writer has. `notices` must
 * outlive the store. */
MUST_USE struct error *store_open(const char *folder, const struct store_limits *limits,
                                  const struct notice_sink *notices, struct store **out);
void store_close(struct store *store);

/* The descriptor that holds the lock, for the caller to keep; or -1 where that has it already. */
int store_take_lock(struct store *store);

void store_set_limits(struct store *store, const struct store_limits *limits);

/* Adds one interval, and removes what the limits no longer allow. After a failure, such as a full
 * disk, that interval is lost and the store goes on. */
MUST_USE struct error *store_append(struct store *store, const struct profile *profile);

struct store_stats store_read_stats(const struct store *store);

struct store_query {
    int64_t from_unix_ns;
    int64_t to_unix_ns;
    const struct profile_filter *filter; /* or NULL */

    /* Only intervals that have this type. NULL: those with the types of the range's newest. */
    const char *sample_type;

    const struct store_snapshot *snapshot; /* if set, it is read in place of the one folder */
};

/* Merges the intervals that overlap the range; levels are those of the last one that has a reading.
 * It needs only to read the folder, and warns of what is damaged. With no such interval the profile
 * has no samples. A sample type that none of them has fails with ENODATA. */
MUST_USE struct error *store_query(const char *folder, const struct store_query *query,
                                   const struct notice_sink *notices, struct profile **out);

/* As store_query, for the sum of several stores. One that is named twice counts once. */
MUST_USE struct error *store_query_all(const char *const *folders, size_t count,
                                       const struct store_query *query,
                                       const struct notice_sink *notices, struct profile **out);

/* As store_query, but hands over the wanted part of each segment in turn, and does not filter it.
 * `take` may change the profile, which it borrows. */
MUST_USE struct error *
store_visit_segments(const char *folder, const struct store_query *query,
                     const struct notice_sink *notices,
                     struct error *(*take)(void *context, struct profile *segment), void *context);

struct label_cost {
    uint32_t labels;
    int64_t amount;
};

struct label_costs {
    struct label_cost *items;
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

struct interval_costs {
    int64_t time_ns;
    int64_t duration_ns;
    const char *type, *unit;     /* of the costs; the same in every interval */
    const struct profile *names; /* holds the label sets */
    struct label_costs costs;    /* a label set may come more than once */
};

/* Hands over the sums of one sample type, for each interval in the range that has it; of a level,
 * for each that has a reading. It reads no stacks, so it is quick, and heeds only the filter's
 * conditions on labels. */
MUST_USE struct error *store_visit_costs(
    const char *folder, const struct store_query *query, const struct notice_sink *notices,
    void (*take)(void *context, const struct interval_costs *interval), void *context);

/* Hands over the sample types of each segment that has an interval in the range, oldest first,
 * whatever the query's own type and filter. It reads no stacks, and tells of no damage. */
MUST_USE struct error *
store_visit_types(const char *folder, const struct store_query *query,
                  struct error *(*take)(void *context, struct profile *types), void *context);

/* The times that a store covers. All are 0 where it has none. */
struct store_span {
    int64_t from_unix_ns;
    int64_t to_unix_ns;
    int64_t newest_unix_ns; /* the end of what was written last: earlier, if the clock went back */
};

MUST_USE struct error *store_read_span(const char *folder, struct store_span *out);
