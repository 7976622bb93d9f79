/* A range of time as one profile, from stores on disk and from agents over HTTP. */
#pragma once

#include "base/notice.h"
#include "cli/flags/range_flags.h"
#include "store/store.h"

/* Adds up what each store and agent of `origins` has for the query. It fails if one cannot be read,
 * since a sum without it would look like a change. With no interval, the profile has no duration.
 */
MUST_USE struct error *ranges_read(const struct range_options *origins,
                                   const struct store_query *query,
                                   const struct notice_sink *notices, struct profile **out);
