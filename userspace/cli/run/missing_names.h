/* Tells which code lacks names, and how to get them. */
#pragma once

#include "cli/console.h"
#include "profile/profile.h"
#include "symbolize/symbolizer.h"

enum missing_occasion {
    MISSING_AFTER_RECORD,    /* only what hides a good part of the profile */
    MISSING_AFTER_SYMBOLIZE, /* all of it, with build IDs */
};

void missing_names_print(struct console *console, const struct profile *profile,
                         const struct debug_search *searched, enum missing_occasion occasion);
