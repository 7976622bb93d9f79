/* Points in time, as people write them. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Takes "now", a time relative to it ("-15m"), RFC 3339, a local time ("2026-03-01 03:12",
 * "03:12") or Unix seconds. */
MUST_USE struct error *time_text_parse(const char *text, int64_t now_unix_ns, int64_t *unix_ns);

/* RFC 3339 in the local zone, to the second. Caller frees. */
char *time_text_format(int64_t unix_ns);
