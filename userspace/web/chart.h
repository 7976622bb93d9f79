/* One sample type over time by process, from a store. */
#pragma once

#include <jansson.h>

#include "store/store.h"

#define CHART_MAX_BUCKETS 2000
#define CHART_MAX_PROCESSES 8

/* Cuts the range, which is not empty, into equal buckets, and gives the caller this:
 *
 *   {"coveredMs": [N...], "series": [{"comm": NAME, "cpuMs": [N...]}...]}
 *
 * `coveredMs` is how much of each bucket the store has. The busiest process comes first, and a last
 * series whose `comm` is null has the rest. An interval is spread evenly over its buckets.
 *
 * For a type other than CPU time there are also "type" and "isCount", and `cpuMs` holds that type's
 * milliseconds or its count. Intervals that lack the type are not covered. "isBytes" says that
 * the count is of bytes.
 *
 * For a level, `cpuMs` holds each bucket's last reading, and "readMs" a Unix time just before the
 * end of that reading's interval: 0 for a bucket that has none. */
MUST_USE struct error *chart_read(const char *folder, const struct store_query *query,
                                  size_t bucket_count, json_t **out);
