/* Rules for Go code, from the runtime's table of frame sizes. */
#pragma once

#include "elf/go_table.h"
#include "unwind/canvas.h"

void go_paint(const struct machine_code *region, struct go_table *table);
