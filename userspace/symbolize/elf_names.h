/* The worker's job of naming offsets in an ELF file.
 *
 * Request: the file, and sorted 64-bit file offsets.
 * Reply:   the build ID; a warning or ""; then for each offset the 64-bit virtual address of its
 *          function's start, or its own where no FDE holds it; a byte that is 1 where the frames
 *          are those of the offset before; and else the frames.
 *
 * A reply that grows large ends early, and the parent asks again for the rest. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

#define ELF_NAMES_MAX_OFFSETS 16384
#define ELF_NAMES_MAX_REPLY_BYTES (2 * MIB)

MUST_USE struct error *elf_names_job(const int *fds, struct span input, struct bytes *reply);

/* The same without DWARF, which costs tens of milliseconds however few the offsets. */
MUST_USE struct error *elf_symbols_job(const int *fds, struct span input, struct bytes *reply);
