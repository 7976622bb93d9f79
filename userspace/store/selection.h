/* Which segments of a range make one profile, where the agent has run in several modes.
 *
 * With a wanted type they are those that have it. Without, those with the types of the newest.
 * A segment that holds several streams counts as one of them: the one with the wanted type, or else
 * the one like the newest segment, or else its first. */
#pragma once

#include "base/notice.h"
#include "profile/profile.h"

struct left_out {
    char *type;
    int64_t duration_ns;
};

/* A zeroed one, with `wanted` set or NULL, is ready. */
struct selection {
    const char *wanted;
    struct profile *types; /* those of the result; NULL until a segment fits */
    VEC(struct left_out) left_out;
};

/* Takes the types of each segment, newest first, and may change them. Returns whether older ones
 * can still matter. */
bool selection_offer(struct selection *selection, struct profile *types);

/* After the offers: fails where there were some, and none had the wanted type. */
MUST_USE struct error *selection_check(const struct selection *selection);

/* Whether the segment belongs to the result. If so, it is left with just the result's types. */
bool selection_admit(struct selection *selection, struct profile *segment);

/* Tells of what was not admitted, unless a type was asked for. */
void selection_warn(const struct selection *selection, const struct notice_sink *notices);

/* The type whose sum says most: the wanted or the default one, but CPU time for its samples. */
struct value_type selection_main_type(const struct selection *selection);

void selection_free(struct selection *selection);
