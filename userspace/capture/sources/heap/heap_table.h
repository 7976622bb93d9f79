/* The collector's side of the table of live blocks: it adds them up, keeps the anonymous mappings
 * beside them, and clears away what ended processes have left. */
#pragma once

#include "capture/bpf/source.h"
#include "capture/heap_reading.h"

struct heap_table;

/* Before the sampler is loaded. */
void heap_table_configure(struct sampler *sampler, const struct capture_config *capture);

/* Both are borrowed. `sampler` is the one with the heap's programs. */
struct heap_table *heap_table_new(const struct source_setup *setup, const struct sampler *sampler);
void heap_table_free(struct heap_table *table);

void heap_table_take_range(struct heap_table *table, const struct heap_range_record *record);

/* A filter has refused a sample of this image. */
void heap_table_note_refusal(struct heap_table *table, uint64_t image);

/* The next reading has what this process held when it ended. */
void heap_table_keep(struct heap_table *table, uint32_t pid);

/* Removes the blocks of ended images, once they may take up much room. */
void heap_table_sweep(struct heap_table *table);

/* A command's processes, and those that the target names, also count in the first reading after
 * their exit, with what they held then. `out` is empty. */
void heap_table_read(struct heap_table *table, struct heap_reading *out);

/* Fills in the heap's fields. */
void heap_table_read_stats(const struct heap_table *table, struct capture_stats *out);
