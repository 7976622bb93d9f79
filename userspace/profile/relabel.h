/* Adds labels to the samples of a finished profile. */
#pragma once

#include "base/pairs.h"
#include "profile/profile.h"

/* `choose` runs once for each distinct label set, and puts text labels into `added`. A key that the
 * set already has keeps its value. Indexes of samples and label sets may change. */
void profile_relabel(struct profile *profile,
                     void (*choose)(void *context, const struct profile *profile, uint32_t labels,
                                    struct pairs *added),
                     void *context);

/* Gives every sample these labels. */
void profile_label_all(struct profile *profile, const struct pairs *labels);

/* Gives each sample the label `key`, with its entry of `texts`; or none for NULL. */
void profile_label_each(struct profile *profile, const char *key, const char *const *texts);
