/* Looks up a batch of addresses in a file's DWARF. Nothing but the answers outlives the call. */
#pragma once

#include "elf/elf_file.h"
#include "symbolize/dwarf/batch.h"

#define AUTO_SOURCE_BATCH AUTO(source_batch_free)

bool source_is_described(const struct elf_file *file);

/* It is described, and its entries need no inflating. */
bool source_is_quick_to_open(const struct elf_file *file);

/* `batch` starts zeroed but for its addresses. An error means that something is damaged or
 * missing: the batch then holds what the rest gave. */
MUST_USE struct error *source_batch_resolve(struct source_batch *batch,
                                            const struct elf_file *file);
void source_batch_free(struct source_batch *batch);

/* As inlined_search, in a file. */
bool source_has_inlined(const struct elf_file *file, const char *word,
                        bool (*accepts)(const char *name, const char *word));
