/* A small profile with some of everything, as a seed and as something to query. */
#pragma once

#include "profile/profile.h"

#define PROFILE_SEED_UNIX_S 1700000000

/* The `number`th interval of ten seconds. Caller frees. */
struct profile *profile_seed(unsigned number);
