/* Finds the variants that are one function although their traits differ. */
#pragma once

#include "profile/variant_group.h"

/* `group` has one name. Afterwards two known values of a trait mean two functions or two builds. */
void settle_traits(const struct variants *variants, struct group group);
