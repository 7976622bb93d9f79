/* Tables lie end to end in one array. A hand goes round it, as a clock's does: a table in its way
 * is evicted, unless the sampler has used it since the hand last came by. */
#include "capture/bpf/kernel_tables.h"

#include <bpf/bpf.h>
#include <stdlib.h>
#include <string.h>

#include "base/u64_map.h"
#include "capture/bpf/sampler.h"
#include "capture/perf/cpu_events.h"
#include "sampler.skel.h"

/* After this many rounds the hand spares nothing, or a sampler that uses all would stall it. */
#define MAX_SPARING_ROUNDS 2

struct extent {
    uint64_t chunk;
    uint32_t start;
    uint32_t end;
};

struct kernel_tables {
    struct sampler *sampler;
    struct cpu_events *cpus;
    struct shared_array cells;
    VEC(struct extent) extents; /* sorted */
    struct u64_map chunks;      /* a set */
    uint32_t hand;
    struct kernel_tables_stats stats;
};

struct error *kernel_tables_open(struct sampler *sampler, struct cpu_events *cpus,
                                 struct kernel_tables **out)
{
    struct shared_array cells;

    TRY(shared_array_map(&cells, sampler->bpf->maps.table_cells));
    *out = xcalloc(1, sizeof(**out));
    **out = (struct kernel_tables){.sampler = sampler, .cpus = cpus, .cells = cells};
    return NULL;
}

void kernel_tables_free(struct kernel_tables *tables)
{
    if (!tables)
        return;
    shared_array_unmap(&tables->cells);
    VEC_FREE(&tables->extents);
    u64_map_free(&tables->chunks);
    free(tables);
}

static int places_fd(const struct kernel_tables *tables)
{
    return bpf_map__fd(tables->sampler->bpf->maps.table_places);
}

bool kernel_tables_has(const struct kernel_tables *tables, uint64_t chunk)
{
    return u64_map_get(&tables->chunks, chunk);
}

static bool test_and_clear_use(const struct kernel_tables *tables, uint64_t chunk)
{
    struct table_place place;

    if (bpf_map_lookup_elem(places_fd(tables), &chunk, &place) || !place.was_used)
        return false;
    place.was_used = false;
    bpf_map_update_elem(places_fd(tables), &chunk, &place, BPF_EXIST);
    return true;
}

static void evict(struct kernel_tables *tables, size_t index)
{
    struct extent *extent = &tables->extents.items[index];

    bpf_map_delete_elem(places_fd(tables), &extent->chunk);
    u64_map_remove(&tables->chunks, extent->chunk);
    memmove(extent, extent + 1, (--tables->extents.len - index) * sizeof(*extent));
    tables->stats.evicted++;
}

/* Moves the hand to `count` free cells. Returns the index that their extent is to have. */
static size_t make_room(struct kernel_tables *tables, uint32_t count)
{
    size_t cell_count = tables->cells.bytes / sizeof(union table_cell);
    size_t max_tables = bpf_map__max_entries(tables->sampler->bpf->maps.table_places);
    size_t next = 0;

    while (next < tables->extents.len && tables->extents.items[next].end <= tables->hand)
        next++;
    for (unsigned rounds = 0;;) {
        const struct extent *ahead =
            next < tables->extents.len ? &tables->extents.items[next] : NULL;
        bool has_free_place = tables->extents.len < max_tables;

        if (tables->hand + count > cell_count || (!ahead && !has_free_place)) {
            tables->hand = 0;
            next = 0;
            rounds++;
        } else if (!ahead || (has_free_place && ahead->start >= tables->hand + count)) {
            return next;
        } else if (rounds < MAX_SPARING_ROUNDS && test_and_clear_use(tables, ahead->chunk)) {
            tables->hand = ahead->end;
            next++;
        } else {
            evict(tables, next);
        }
    }
}

void kernel_tables_load(struct kernel_tables *tables, uint64_t chunk,
                        const struct unwind_table *table)
{
    size_t bytes = unwind_table_bytes(table) - sizeof(*table);
    uint32_t count = (uint32_t)((bytes + sizeof(union table_cell) - 1) / sizeof(union table_cell));
    uint64_t evicted = tables->stats.evicted;

    if (kernel_tables_has(tables, chunk) || bytes > tables->cells.bytes)
        return;

    size_t index = make_room(tables, count);
    struct table_place place = {chunk, tables->hand, table->rule_count, table->row_count, false};

    if (tables->stats.evicted != evicted)
        cpu_events_barrier(tables->cpus); /* a walk may still be reading those cells */
    memcpy((union table_cell *)tables->cells.items + place.first_cell, table->rules, bytes);
    if (bpf_map_update_elem(places_fd(tables), &chunk, &place, BPF_ANY))
        return;
    tables->hand += count;
    VEC_RESERVE(&tables->extents, 1);

    struct extent *extent = &tables->extents.items[index];

    memmove(extent + 1, extent, (tables->extents.len++ - index) * sizeof(*extent));
    *extent = (struct extent){chunk, place.first_cell, tables->hand};
    u64_map_put(&tables->chunks, chunk, tables);
    tables->stats.loaded++;
}

size_t kernel_tables_max_layouts(const struct kernel_tables *tables)
{
    return bpf_map__max_entries(tables->sampler->bpf->maps.layouts);
}

bool kernel_tables_set_layout(struct kernel_tables *tables, const struct process_layout *layout)
{
    return !bpf_map_update_elem(bpf_map__fd(tables->sampler->bpf->maps.layouts), &layout->pid,
                                layout, BPF_ANY);
}

void kernel_tables_remove_layout(struct kernel_tables *tables, uint32_t pid)
{
    bpf_map_delete_elem(bpf_map__fd(tables->sampler->bpf->maps.layouts), &pid);
}

struct kernel_tables_stats kernel_tables_read_stats(const struct kernel_tables *tables)
{
    return tables->stats;
}
