/* The unwind tables and process layouts that the kernel holds, within their fixed budgets. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "abi/layout.h"
#include "base/error.h"
#include "unwind/table.h"

struct cpu_events;
struct kernel_tables;
struct sampler;

struct kernel_tables_stats {
    uint64_t loaded;
    uint64_t evicted;
};

MUST_USE struct error *kernel_tables_open(struct sampler *sampler, struct cpu_events *cpus,
                                          struct kernel_tables **out);
void kernel_tables_free(struct kernel_tables *tables);

/* `chunk` is a code position >> CHUNK_SHIFT. */
bool kernel_tables_has(const struct kernel_tables *tables, uint64_t chunk);

/* Makes room by evicting tables that the sampler has not used of late. */
void kernel_tables_load(struct kernel_tables *tables, uint64_t chunk,
                        const struct unwind_table *table);

size_t kernel_tables_max_layouts(const struct kernel_tables *tables);
bool kernel_tables_set_layout(struct kernel_tables *tables, const struct process_layout *layout);
void kernel_tables_remove_layout(struct kernel_tables *tables, uint32_t pid);

struct kernel_tables_stats kernel_tables_read_stats(const struct kernel_tables *tables);
