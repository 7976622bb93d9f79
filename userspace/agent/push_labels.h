/* The labels that a sample has at a receiver. */
#pragma once

#include <stdbool.h>

#include "base/pairs.h"
#include "profile/profile.h"

/* Fills `out` with the set's text labels and a service name. Numbers such as `pid` are left out,
 * since each value would start a series. */
void push_labels_choose(const struct profile *profile, uint32_t labels, bool plain_names,
                        struct pairs *out);
