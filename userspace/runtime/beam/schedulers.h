/* Learns from the first scheduler how the walker finds any: from its thread, and on its stack. All
 * threads have their stack and their own block laid out alike. */
#pragma once

#include "runtime/beam/globals.h"

MUST_USE struct error *beam_schedulers_learn(const struct beam_globals *globals,
                                             struct beam_layout *layout);
