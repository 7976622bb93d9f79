/* The history of one host's profiles, in a folder. One writer; any number of readers. */
#pragma once

#include <stdint.h>

#include "base/notice.h"
#include "profile/filter.h"
#include "profile/profile.h"

struct store;

struct store_limits {
    uint64_t retention_ns;
    uint64_t max_bytes;
};

struct store_stats {
    uint64_t bytes;
    uint64_t intervals_written;
    uint64_t write_failures;
};

/* Makes the folder, private, if need be. Refuses one that another writer has. `notices` must
 * outlive the store. */
MUST_USE struct error *store_open(const char *folder, const struct store_limits *limits,
                                  const struct notice_sink *notices, struct store **out);
void store_close(struct store *store);
void store_set_limits(struct store *store, const struct store_limits *limits);

/* Adds one interval, and removes what the limits no longer allow. After a failure, such as a full
 * disk, that interval is lost and the store goes on. */
MUST_USE struct error *store_append(struct store *store, const struct profile *profile);

struct store_stats store_read_stats(const struct store *store);

struct store_query {
    int64_t from_unix_ns;
    int64_t to_unix_ns;
    const struct profile_filter *filter; /* or NULL */
};

/* Merges the intervals that overlap the range. It needs only to read the folder, and warns of what
 * is damaged. With no such interval the profile has no samples. */
MUST_USE struct error *store_query(const char *folder, const struct store_query *query,
                                   const struct notice_sink *notices, struct profile **out);

/* The times that the store's files cover, to within a segment. Both are 0 where it has none. */
MUST_USE struct error *store_read_span(const char *folder, int64_t *from_unix_ns,
                                       int64_t *to_unix_ns);
