/* Names the file of each period of a run. */
#pragma once

#include <time.h>

/* A zeroed one is ready. It remembers the last name, so that many periods in one second need no
 * search from the start, and a file that is moved away at once does not give its name again. */
struct period_namer {
    char *last_name;
    unsigned last_number;
};

/* Expands the strftime fields in the last part of `pattern`, in local time. A pattern with none
 * gets "-YYYYmmdd-HHMMSS" before its extension. A name that is taken gets "_0002", "_0003"...
 * Caller frees. */
char *period_path_next(struct period_namer *namer, const char *pattern, time_t start);

void period_namer_free(struct period_namer *namer);
