/* Learns where one emulator keeps what the walker and the names need. */
#pragma once

#include "runtime/beam/modules.h"

/* Both outputs are zeroed. `*is_early` says that the emulator is still starting. */
MUST_USE struct error *beam_attach(const struct runtime_target *target, struct beam_layout *layout,
                                   struct beam_modules *modules, bool *is_early);
