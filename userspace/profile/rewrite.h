/* Changes how a finished profile names its frames. Totals and labels stay as they are. */
#pragma once

#include "profile/profile.h"

/* A zeroed one changes nothing. */
struct rewrite {
    bool no_inline;    /* a location keeps only the function that its code lies in */
    bool no_demangle;  /* a function goes by its system name, where it has one */
    bool keep_address; /* "main" becomes "main [0x401136]" */
    char *relative_to; /* a folder to cut from source paths and file:// URLs; or NULL */
};

/* Locations and samples that become equal are merged, so indexes of stacks and samples may change.
 */
void rewrite_profile(struct profile *profile, const struct rewrite *rewrite);
