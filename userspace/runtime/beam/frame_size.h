/* Works out from a function's machine code how many slots it has on the Erlang stack. */
#pragma once

#include "runtime/beam/modules.h"

enum {
    BEAM_RETURN_UNKNOWN = -2,
    BEAM_RETURN_IN_LINK = -1,
};

/* The slot that holds the function's return address when `ip` is its next instruction, or one of
 * the above. `is_calling` says that a call came right before. */
int beam_return_slot(struct target_memory *memory, const struct beam_function *function,
                     uint64_t ip, bool is_calling);
