/* The flags that choose a range of time in the history of agents. */
#pragma once

#include "cli/flags/flags.h"

struct time_range {
    int64_t from_unix_ns; /* INT64_MIN where it is open */
    int64_t to_unix_ns;   /* INT64_MAX where it is open */
    const char *to_text;
};

struct range_options {
    VEC(const char *) folders;
    int64_t now_unix_ns;
    struct time_range range;

    /* Only base_range_flags fills these. */
    struct time_range base;
    VEC(const char *) agents;
    const char *token_file;
};

/* Each fills a struct range_options. */
extern const struct flag_group range_flags;      /* one range of stores */
extern const struct flag_group base_range_flags; /* two ranges, of stores or agents */

void range_options_set_defaults(struct range_options *options);

/* Takes the usual store where neither a store nor an agent was named. */
void range_options_add_default(struct range_options *options);

/* Settles the day of an end that is a time of day. `prefix` is what the flags' names start with. */
MUST_USE struct error *time_range_check(struct time_range *range, const char *prefix);

void range_options_free(struct range_options *options);
