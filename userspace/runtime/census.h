/* Tells which running processes have a supported runtime, before any has been sampled. */
#pragma once

#include "base/id_list.h"
#include "runtime/inspector.h"

/* Appends those of `pids` to `out`. Of each it opens only the program, and the files that have a
 * runtime's usual name. Opening and inspecting may each take `patience_ns`, and it leaves out
 * what it has not reached. */
void runtime_census(struct inspector *inspector, struct object_files *files,
                    const struct id_list *pids, uint64_t patience_ns, struct id_list *out);
