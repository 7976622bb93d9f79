/* Decodes the three forms of CPython's line table. */
#pragma once

#include <stdint.h>

#include "base/bytes.h"

/* The line of the instruction `offset` bytes into the code of CPython 3.`minor`, or 0 for none. */
uint32_t python_line_at(unsigned minor, struct span table, uint32_t first_line, uint64_t offset);
