/* Learns about the code that the JIT generates at its start for all modules, from the list that it
 * keeps for debuggers, and checks the layout of a process against the scheduler's loop. */
#pragma once

#include "runtime/beam/globals.h"

/* `*active_index` becomes the address of the active code index. */
MUST_USE struct error *beam_shared_code_learn(const struct beam_globals *globals,
                                              struct beam_layout *layout, uint64_t *active_index);
