/* Prints the table of `diff`. */
#pragma once

#include "cli/flags/report_flags.h"
#include "report/difference.h"

struct diff_listing {
    const struct difference_request *request;
    const struct difference *difference; /* sorted */
    const struct table_options *options;
    enum table_order column; /* self or total */
    const char *names[SIDE_COUNT];
    bool shows_amounts; /* a change is in bytes or objects, as for a heap */
    bool has_failed;    /* the limit of --fail-above was passed */
};

void diff_print(const struct diff_listing *listing);
