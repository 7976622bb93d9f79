/* Gives up, for good, the privileges that a running agent does not need. */
#pragma once

#include "base/error.h"

/* Also sets no_new_privs. It binds only the calling thread, so it has to run before there is
 * another. `store_folder` may be NULL. `kept` lists what is left, and the caller frees it. */
MUST_USE struct error *privileges_drop(const char *store_folder, char **kept);
