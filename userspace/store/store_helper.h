/* Writes a store in a helper process, so that a disk that hangs costs only the intervals that find
 * no room in the queue. The lock stays with us: a helper that is left behind does not hold it. */
#pragma once

#include "store/store.h"

struct event_base;
struct store_helper;

/* As store_open, and it waits. The helper has the privileges that we have now. Failures to store go
 * to `notices`. */
MUST_USE struct error *store_helper_open(struct event_base *loop, const char *folder,
                                         const struct store_limits *limits,
                                         const struct notice_sink *notices,
                                         struct store_helper **out);

/* Gives the disk a short while for what is queued, and tells of what is then lost. */
void store_helper_close(struct store_helper *store);

/* They hold from the next interval on. */
void store_helper_set_limits(struct store_helper *store, const struct store_limits *limits);

void store_helper_append(struct store_helper *store, const struct profile *profile);

/* Of the intervals that are through. */
struct store_stats store_helper_read_stats(const struct store_helper *store);
