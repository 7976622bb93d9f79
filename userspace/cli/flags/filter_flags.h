/* The flags of every command that chooses among a profile's samples. */
#pragma once

#include "cli/flags/flags.h"
#include "profile/filter.h"

struct filter_options {
    struct profile_filter *filter; /* NULL where no flag was given */
};

extern const struct flag_group filter_flags; /* fills a struct filter_options */

void filter_options_free(struct filter_options *options);
