/* Points in time, as people write them. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Takes "now", a time relative to it ("-15m"), RFC 3339, a local time ("2026-03-01 03:12",
 * "03:12") or Unix seconds. */
MUST_USE struct error *time_text_parse(const char *text, int64_t now_unix_ns, int64_t *unix_ns);

/* A time of day alone means its last occurrence, but at the end of a range that would then run
 * backwards, its next: at 03:12, "03:10" to "03:15" is today. `to_text` may be NULL. */
int64_t time_text_range_end(const char *to_text, int64_t from_unix_ns, int64_t to_unix_ns);

/* RFC 3339 in the local zone, to the second. Caller frees. */
char *time_text_format(int64_t unix_ns);
