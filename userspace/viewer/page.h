/* The viewer's page: one HTML document with its style, its script and its Content-Security-Policy.
 */
#pragma once

#include "base/bytes.h"

/* Appends the page that asks a server for its profiles. */
void viewer_page_served(struct bytes *out);
