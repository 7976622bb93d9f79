/* What `top` was asked to do. */
#pragma once

#include "cli/command.h"
#include "cli/commands/top/view.h"
#include "cli/flags/capture_flags.h"
#include "cli/flags/symbol_flags.h"

struct top_options {
    struct call call;
    struct capture_options capture;
    struct symbol_options symbols;
    uint64_t duration_ns; /* 0: until something else ends the run */
    uint64_t interval_ns;
    enum top_kind kind;
    enum table_order order;
    const char *filter;
    size_t max_rows; /* of a plain table */
    bool is_plain;
    bool reads_dwarf;
    char **command; /* or NULL */
};

extern const struct flag_use top_flags[];

/* The steps of the command, on a struct top_options. */
void top_options_set_defaults(void *options);
MUST_USE struct error *top_options_check(void *options);
void top_options_release(void *context);
