/* The worker's job of building unwind tables.
 *
 * Request: the file, and 32-bit chunk numbers.
 * Reply:   for each, a 32-bit size and a struct unwind_table. */
#pragma once

#include "base/error.h"
#include "unwind/table.h"

#define TABLE_JOB_MAX_BYTES_A_CHUNK                                                                \
    (sizeof(uint32_t) + sizeof(struct unwind_table) +                                              \
     CHUNK_MAX_RULES * sizeof(struct unwind_rule) + CHUNK_MAX_ROWS * sizeof(struct unwind_row))

MUST_USE struct error *table_job(const int *fds, struct span input, struct bytes *reply);
