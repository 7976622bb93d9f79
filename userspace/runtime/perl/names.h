/* Names Perl's frames, as its `caller` does. */
#pragma once

#include "runtime/perl/build.h"

struct perl_process {
    uint32_t statement_op; /* the type of `nextstate`; that of `dbstate` is the next */
};

/* Gives "PACKAGE::NAME". Returns false where the address is no glob's, or where its tag is
 * not that of the name. */
bool perl_glob_name(const struct runtime_target *target, uint64_t glob,
                    char out[RUNTIME_TEXT_BYTES]);

bool perl_name_frame(void *state, const struct runtime_target *target,
                     const struct runtime_frame *frame, struct runtime_names *out);
