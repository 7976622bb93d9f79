/* POSIX extended regular expressions from people whom we do not trust, matched by PCRE2 within
 * limits. They match bytes, as the C library's do in the C locale, and have its \< \> \b \w \s. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

#define PATTERN_MAX_BYTES 1024

struct pattern;

MUST_USE struct error *pattern_compile(const char *text, struct pattern **out);
void pattern_free(struct pattern *pattern);

/* Also false once any match has passed the limits: ask pattern_check before using the answers. */
bool pattern_matches(struct pattern *pattern, const char *text);

/* Fails if a match has passed the limits. `pattern` may be NULL. */
MUST_USE struct error *pattern_check(const struct pattern *pattern);
