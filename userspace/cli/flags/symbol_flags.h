/* The flags of every command that names frames. */
#pragma once

#include "cli/flags/flags.h"
#include "profile/rewrite.h"
#include "symbolize/symbolizer.h"

struct symbol_options {
    struct debug_search debug;
    struct rewrite rewrite; /* owns its `relative_to` */
};

extern const struct flag_group symbol_flags;  /* fills a struct symbol_options */
extern const struct flag_group rewrite_flags; /* the same without --debug-dir */

/* Takes DEBUGINFOD_URLS from the environment, and finds folders that cannot be searched. */
MUST_USE struct error *symbol_options_prepare(struct symbol_options *options);

void symbol_options_free(struct symbol_options *options);
