/* The labels that keep the hits of different probes apart, once their profiles are added up. */
#pragma once

#include "profile/profile.h"

#define PROBE_HITS_TYPE "hits"
#define PROBE_LABEL "probe"
#define PROBE_POSITION_LABEL                                                                       \
    "arg_position" /* which argument the label `arg` holds, past the first */

/* `text` is FILE:SYMBOL, or NULL where there is no probe. `argument` counts from 1, or is 0. */
void probes_label(struct profile *profile, const char *text, uint32_t argument);

/* For hits that were stored without the label: a stack starts at the probed function. With
 * `is_whole`, the profile will not be added to another, so a lone probe is left as it is. */
void probes_label_by_leaf(struct profile *profile, bool is_whole);
