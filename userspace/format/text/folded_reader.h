/* Reads folded stacks: "root;leaf count". The suffixes _[k], _[j] and _[i] become frame kinds.
 * Counts with fractions are kept in a smaller unit, which the sample type names. */
#pragma once

#include "base/bytes.h"
#include "profile/profile.h"

bool folded_recognizes(struct span content);

/* `profile` is new. An error gives the line. */
MUST_USE struct error *folded_read(struct span content, struct profile *profile);
