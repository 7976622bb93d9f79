/* Keeps a function in one row of a comparison, though some of its frames are marked as guesses. */
#pragma once

#include "profile/profile.h"

/* Where either profile has `f [guess]`, every `f` of both gets that name. Which frames are marked
 * depends on what a JIT compiler chose to inline, and that differs from run to run. */
void guesses_share_marks(struct profile *before, struct profile *after);
