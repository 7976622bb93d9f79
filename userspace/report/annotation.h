/* Where inside one function its samples fall, by source line and by instruction. */
#pragma once

#include "profile/profile.h"

/* What a reader calls one function: its inlined and specialised copies, in one binary. */
struct annotated_function {
    uint32_t function; /* one of the profile's that is part of it */
    uint32_t mapping;
    enum frame_kind kind;
    uint32_t number; /* as in `owners` */
    int64_t total;
};

struct function_matches {
    VEC(struct annotated_function) list; /* those with samples, the hottest first */
    uint32_t *owners; /* for each of the profile's lines, the number of its match; or 0 */
};

/* Code that was inlined into the function counts as the function's own. */
struct annotation_share {
    int64_t self;
    int64_t calls;
    uint32_t last_sample; /* plus one: recursion counts once */
};

struct annotated_line {
    uint32_t filename; /* string */
    uint32_t line;
    struct annotation_share share;
};

struct annotated_address {
    uint64_t file_offset;
    struct annotation_share share;
    uint32_t callee; /* string: the name of a function that it was seen to call; or 0 */
    bool has_more_callees;
    bool is_inlined; /* the code belongs to another function's symbol */
};

/* Its parts are empty where the profile has no lines, or no addresses. */
struct annotation {
    struct annotated_function function;
    int64_t profile_total;
    struct annotation_share share;
    VEC(struct annotated_line) lines;        /* by file, then line */
    VEC(struct annotated_address) addresses; /* sorted */
};

/* Finds the functions whose name or system name is `name`. `value` picks the sample type. */
void function_matches_find(const struct profile *profile, size_t value, const char *name,
                           struct function_matches *out);
void function_matches_free(struct function_matches *matches);

void annotation_build(const struct profile *profile, size_t value,
                      const struct function_matches *matches, size_t index, struct annotation *out);
void annotation_free(struct annotation *annotation);

/* The index of the first address at or after `file_offset`, or the number of addresses. */
size_t annotation_first_address(const struct annotation *annotation, uint64_t file_offset);
