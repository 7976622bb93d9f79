/* What `top` was asked to do. */
#pragma once

#include "cli/capture_flags.h"
#include "cli/console.h"
#include "cli/symbol_flags.h"
#include "cli/top_view.h"

struct top_options {
    struct capture_options capture;
    struct symbol_options symbols;
    struct console console;
    uint64_t duration_ns; /* 0: until something else ends the run */
    uint64_t interval_ns;
    enum top_kind kind;
    enum table_order order;
    const char *filter;
    size_t max_rows; /* of a plain table */
    bool is_plain;
    bool reads_dwarf;
    char **command; /* or NULL */
    bool wants_help;
};

extern const struct flag_use top_flags[];

/* Every error is wrong usage. `out` points into `argv`, and must be freed in either case. */
MUST_USE struct error *top_options_parse(char **argv, struct top_options *out);

void top_options_free(struct top_options *options);
