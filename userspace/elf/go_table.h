/* Opens the Go runtime's function table, once its layout has been checked against the file. */
#pragma once

#include "elf/go_records.h"

#define AUTO_GO_TABLE AUTO(go_table_close)

/* NULL where the file has none that we can read. `file` must outlive the result. */
struct go_table *go_table_open(const struct elf_file *file);
void go_table_close(struct go_table **table);

/* Says what a Go file has lost by failing a check; NULL for a sound file, or one that is not Go's.
 * `table` is what go_table_open gave, which may be NULL. */
struct error *go_table_fault(const struct go_table *table, const struct elf_file *file);
