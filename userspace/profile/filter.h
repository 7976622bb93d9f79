/* Chooses samples, by their labels and their functions. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct profile_filter;

struct profile_filter *profile_filter_new(void);
void profile_filter_free(struct profile_filter *filter);

/* `name` is "focus", "ignore" or "comm" with a regular expression, "pid" with a list, or "label"
 * with KEY=VALUE. The value may come from the network. */
MUST_USE struct error *profile_filter_add(struct profile_filter *filter, const char *name,
                                          const char *value);

struct profile;

/* What a function's name matches. */
enum filter_mark {
    FILTER_FOCUSED = 1,
    FILTER_IGNORED = 2,
};

/* A sample passes if both its labels and its stack do. Each takes a NULL filter, which keeps all.
 */
bool profile_filter_keeps_labels(const struct profile_filter *filter, const struct profile *profile,
                                 uint32_t labels);
unsigned profile_filter_mark_name(const struct profile_filter *filter, const char *function_name);

/* `marks` is the union over the stack's functions. */
bool profile_filter_keeps_marks(const struct profile_filter *filter, unsigned marks);

/* Fails if a pattern was too complex for some name, which makes the answers above unreliable. */
MUST_USE struct error *profile_filter_check(const struct profile_filter *filter);
