/* POSIX extended regular expressions from people whom we do not trust. */
#pragma once

#include <regex.h>

#include "base/error.h"

#define PATTERN_MAX_BYTES 1024

/* Refuses back-references, and repetitions that multiply: glibc takes exponential time or memory
 * for those. After success the caller calls regfree. */
MUST_USE struct error *pattern_compile(const char *text, regex_t *out);
