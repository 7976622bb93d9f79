/* Renames what differs between two profiles only because they are of two builds or two runs. */
#pragma once

#include "profile/profile.h"

/* Functions get their stable names, and namesakes are told apart. Where each profile is of one
 * program, the process in `before` gets the name that it has in `after`. Values and indexes stay as
 * they are. */
void comparable_rename(struct profile *before, struct profile *after);
