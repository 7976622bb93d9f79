/* Gets unwind tables out of files, through a worker of its own, so that none waits behind names. */
#pragma once

#include <stdint.h>

#include "base/notice.h"
#include "symbolize/symbolizer.h"
#include "unwind/table.h"

struct event_base;
struct table_reader;

/* Of `config` it takes the notices, the helpers, and the folders of debug files. */
struct table_reader *table_reader_new(struct event_base *loop,
                                      const struct symbolizer_config *config);

/* Drops requests that are still open, without calling their `done`. */
void table_reader_free(struct table_reader *reader);

/* Reads the table of the bytes from file offset `chunk` << CHUNK_SHIFT on. Where there is
 * no ELF file to read, the rule is RULE_UNREAD, and
 * where the job fails, RULE_CORRUPT, with one warning. The table is NULL where a later try may do
 * better: no worker could start, or one has lately died or hung on this file.
 *
 * `done` runs once, from the loop, never from inside this call, and owns the table. The file's
 * descriptor in `source` is borrowed until then; the rest is copied. */
void table_reader_read(struct table_reader *reader, const struct symbol_source *source,
                       uint32_t chunk, void (*done)(void *context, struct unwind_table *table),
                       void *context);
