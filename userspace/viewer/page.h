/* The viewer's page: one HTML document with its style, its script and its Content-Security-Policy.
 * The policy admits that script and that style by their hashes, and nothing else. */
#pragma once

#include "base/bytes.h"
#include "profile/profile.h"

struct viewer_contents {
    const struct profile *profile;
    const struct profile *base; /* or NULL */
    const char *title;          /* or NULL */
    const char *sample_type;    /* or NULL */
    bool is_icicle;
    bool is_inverted;
    bool compares_raw;
};

/* Appends the page that asks a server for its profiles. */
void viewer_page_served(struct bytes *out);

/* Appends a page that holds its profiles, and may connect to nothing. */
void viewer_page_offline(const struct viewer_contents *contents, struct bytes *out);
