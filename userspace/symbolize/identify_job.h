/* The worker's job of telling which build a file belongs to.
 *
 * Request: the file.
 * Reply:   its build ID. For a separate debug file, a stand-in for the binary follows: an ELF file
 *          with only the binary's segments and build ID. It turns file offsets into addresses,
 *          which the debug file's own headers no longer do. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

#define IDENTIFY_MAX_REPLY_BYTES (256 * KIB)

MUST_USE struct error *identify_job(const int *fds, struct span input, struct bytes *reply);
