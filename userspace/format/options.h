/* How a profile is to be written. A zeroed one gives the defaults; a format takes what it can use.
 */
#pragma once

#include <stdbool.h>

struct profile;

struct format_options {
    const char *sample_type; /* for formats that hold one value; NULL: see profile_value_index */
    const char *title;
    double min_width_pixels;
    bool has_min_width;
    bool is_icicle;       /* the root is at the top */
    bool is_reversed;     /* stacks merge from their leaves */
    bool is_private;      /* a new file is its owner's alone */
    bool is_of_this_host; /* it was sampled here, so a format may name the host */

    /* What the profile is compared with, or NULL. Only for formats that have `can_compare`. */
    const struct profile *base;
    bool compares_raw; /* otherwise `base` is scaled to the profile's total */
};
