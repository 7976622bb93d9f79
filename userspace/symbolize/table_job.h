/* The worker's job of building one chunk's unwind table.
 *
 * Request: the file, and a 32-bit chunk number.
 * Reply:   a struct unwind_table. */
#pragma once

#include "base/error.h"
#include "unwind/table.h"

#define TABLE_JOB_MAX_REPLY_BYTES                                                                  \
    (sizeof(struct unwind_table) + CHUNK_MAX_RULES * sizeof(struct unwind_rule) +                  \
     CHUNK_MAX_ROWS * sizeof(struct unwind_row))

MUST_USE struct error *table_job(const int *fds, struct span input, struct bytes *reply);
