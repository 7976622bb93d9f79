/* Unpacks the intervals of one segment into one profile. */
#pragma once

#include "profile/profile.h"
#include "store/record.h"
#include "store/store.h"

/* Stands for each name, frame and label set that only a lost interval held. */
#define FRAME_NAME_DAMAGED "[damaged]"

struct decoder;

struct decoder *decoder_new(void);
void decoder_free(struct decoder *decoder);

/* Takes the records in the order of the file; some may be missing. One that is not `wanted` only
 * gives its names and stacks to those after it. A malformed one adds no sample. */
MUST_USE struct error *decoder_add(struct decoder *decoder, const struct record *record,
                                   bool wanted);

/* In place of decoder_add, for a whole segment: reads no stack, and so is many times quicker.
 * Replaces what `out` holds with the sums of `type`, where the interval `has_type`. It has a level
 * only where it has a reading. */
MUST_USE struct error *decoder_add_costs(struct decoder *decoder, const struct record *record,
                                         const char *type, bool *has_type, struct label_costs *out);

/* In place of decoder_add: gives the profile only its sample types. */
MUST_USE struct error *decoder_add_types(struct decoder *decoder, const struct record *record);

/* The sum of the wanted intervals, with their last reading of the levels. It has sample types once
 * there is one. The caller may change it after the last record. */
struct profile *decoder_profile(const struct decoder *decoder);
