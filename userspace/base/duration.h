/* Lengths of time as people write them: "30", "0.5", "500ms", "1h30m". */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define DURATION_MAX_DAYS 3650

/* A bare number is seconds. The result is above zero and at most DURATION_MAX_DAYS. */
MUST_USE struct error *duration_parse(const char *text, uint64_t *out_ns);
