/* The worker's job of reading the machine code of the functions around some file offsets.
 *
 * Request: the file, and 64-bit file offsets, the most wanted first.
 * Reply:   its build ID; its 32-bit ELF machine, 0 for a debug file that holds no code; then for
 *          each function its 64-bit file offset and address, a 32-bit length, and the bytes.
 *
 * Offsets whose function has no known bounds, or is past the limits, are left out. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

#define CODE_MAX_FUNCTIONS 16
#define CODE_MAX_BYTES MIB
#define CODE_MAX_REPLY_BYTES (CODE_MAX_BYTES + 4 * KIB)

MUST_USE struct error *code_job(const int *fds, struct span input, struct bytes *reply);
