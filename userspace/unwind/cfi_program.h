/* Runs the instructions of an FDE. */
#pragma once

#include "unwind/cfi_entry.h"
#include "unwind/cfi_state.h"

#define CFI_MAX_REMEMBERED_STATES 32

struct cfi_row_sink {
    void (*receive)(void *context, uint64_t start, uint64_t end, const struct cfi_state *state);
    void *context;
};

/* Gives rows in order that cover the FDE. Returns false where it is corrupt, perhaps after some. */
bool cfi_program_run(const struct fde *fde, const struct cfi_row_sink *sink);
