/* Chooses samples, by their labels and their functions. */
#pragma once

#include "base/error.h"

struct profile_filter;

struct profile_filter *profile_filter_new(void);
void profile_filter_free(struct profile_filter *filter);

/* `name` is "focus", "ignore" or "comm" with a regular expression, "pid" with a list, or "label"
 * with KEY=VALUE. The value may come from the network. */
MUST_USE struct error *profile_filter_add(struct profile_filter *filter, const char *name,
                                          const char *value);
