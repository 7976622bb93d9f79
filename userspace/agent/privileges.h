/* Gives up, for good, the privileges that a running agent does not need. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* What this agent will have to do, beyond what every agent does. */
struct duties {
    const char *store_folder; /* or NULL */
    bool opens_uprobe_events;
};

/* Also sets no_new_privs. It binds only the calling thread, so it has to run before there is
 * another. `kept` lists what is left, and the caller frees it. */
MUST_USE struct error *privileges_drop(const struct duties *duties, char **kept);
