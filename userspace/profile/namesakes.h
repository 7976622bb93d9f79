/* Tells apart functions that share a name: `handler` becomes `handler [users.py]`.
 *
 * Tables, trees and graphs add frames up by name, so they get profiles that were renamed here. A
 * function without a namesake keeps its name. docs/report.md has the rules. In each function below,
 * `shown` is a set of enum namesake_context, and `base` is the other profile of a comparison, or
 * NULL. A function that both profiles have gets the same name in both. */
#pragma once

#include "profile/qualify.h"

void namesakes_tell_apart(struct profile *profile, struct profile *base, unsigned shown);

/* The length of `handler` in `handler [users.py]`, and otherwise of the whole name. */
size_t namesakes_bare_length(const char *name);

/* Whether `name` is `bare`, or what a function called `bare` was renamed to. */
bool namesakes_match(const char *name, const char *bare);

/* For callers that may not change their profiles. A zeroed one is empty. */
struct namesakes {
    VEC(const struct profile *) profiles; /* renamed, in the order given, and then the base */
    VEC(uint64_t) digests;                /* of each one's new names; 0 where it has none */
    VEC(struct profile *) copies;
};

#define AUTO_NAMESAKES AUTO(namesakes_free)

/* The profiles are parts of one whole. The results borrow from them, and from `base`. */
void namesakes_find(const struct profile *const *profiles, size_t count, const struct profile *base,
                    unsigned shown, struct namesakes *out);

void namesakes_free(struct namesakes *namesakes);
