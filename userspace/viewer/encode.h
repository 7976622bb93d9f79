/* A profile in the form that the viewer's page reads (assets/decode.js). It is never stored apart
 * from that page, so it has no versions.
 *
 * Every number is a LEB128 varint, zigzagged if it has a sign. A list is its length, then its
 * items.
 *
 *   profile  = "cbpv" start_ms duration_ns list(string:type string:unit) shown_type
 *              string:period_type string:period_unit period read_ms
 *              list(string:comment) list(stack labels value...) list(step_ns sample)
 *   stack    = list(location), root first; then how many frames a heap's owner is from the leaf
 *   location = string:library list(string:function string:file line kind), outermost first
 *   labels   = list(string:key string:text [number, if the text is empty])
 *   string   = list(byte)
 *
 * `read_ms` is the time of the reading of levels: 0 where it is not known, -1 where there is none.
 *
 * Strings, stacks, locations and label sets are each numbered from 0 in the order of first use, and
 * written as that number. The definition follows the first use. So a page holds nothing that a
 * filter has left unused. A profile's base may follow it directly, with numbers of its own. */
#pragma once

#include "base/bytes.h"
#include "profile/profile.h"

/* Appends to `out`. */
void viewer_encode(const struct profile *profile, struct bytes *out);

/* Adds a comment of the sort that the page shows above the graph. */
void viewer_add_warning(struct profile *profile, const char *text);
