/* The flags that shape the table of `report` and of `diff`. */
#pragma once

#include "cli/flags/flags.h"
#include "report/table.h"

struct table_options {
    struct table_keys keys; /* empty where none were given */
    enum table_order order;
    bool has_order; /* self or total was asked for */
    double min_percent;
    bool has_min_percent;
    uint32_t max_rows; /* 0 for all */
    bool is_json;
};

extern const struct flag_group table_flags; /* fills a struct table_options */

/* Groups by symbol where no key was given. */
void table_options_add_default(struct table_options *options);

/* Refuses a label that no sample of the profiles has, and lists the keys that there are. */
MUST_USE struct error *table_options_check_keys(const struct table_options *options,
                                                const struct profile *const *profiles,
                                                size_t count);

/* Takes "2.5" and "2.5%". */
MUST_USE struct error *percent_parse(const char *text, double max, double *out);
MUST_USE struct error *count_parse(const char *text, uint32_t *out);
