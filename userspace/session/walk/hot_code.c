#include "session/walk/hot_code.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/u64_list.h"
#include "base/u64_map.h"
#include "capture/bpf/kernel_tables.h"
#include "capture/sizes.h"
#include "session/walk/layout.h"

#define HOT_PROCESS_COPIES 3
#define HOT_TABLE_COPIES 2
#define BURST_WAITING_COPIES 8

/* Around each frame of a stack that was deeper than its copy. */
#define PREFETCH_BYTES (1 * MIB)
#define PREFETCH_MAX_QUEUED_TABLES 64

/* A layout that ends at the next munmap can never hand a new library the rules of the old one. But
 * allocators unmap all the time, so a process gets that care only a few times after its start, and
 * after each time that it replaces code. Without it, the resolver cuts the stacks that were walked
 * wrongly.
 */
#define REPLACING_GOES_ON_NS NS_PER_SECOND

struct hot_code {
    struct capture *capture;
    struct kernel_tables *kernel; /* NULL where the kernel walks by no tables */
    struct process_table *processes;
    struct table_cache *tables;
    struct u64_map published_by_pid;
};

struct hot_code *hot_code_new(struct capture *capture, struct process_table *processes,
                              struct table_cache *tables)
{
    struct hot_code *hot = xcalloc(1, sizeof(*hot));

    *hot = (struct hot_code){.capture = capture,
                             .kernel = capture_traits(capture)->kernel_tables,
                             .processes = processes,
                             .tables = tables};
    return hot;
}

void hot_code_free(struct hot_code *hot)
{
    if (!hot)
        return;
    U64_MAP_FOR_EACH(slot, &hot->published_by_pid)
        free(slot->value);
    u64_map_free(&hot->published_by_pid);
    free(hot);
}

/* Has the form that u64_map_retain takes. */
static bool discard(void *value, void *context)
{
    struct process_layout *published = value;
    struct hot_code *hot = context;

    kernel_tables_remove_layout(hot->kernel, published->pid);
    free(published);
    return false;
}

static void withdraw(struct hot_code *hot, uint32_t pid)
{
    struct process_layout *published = u64_map_remove(&hot->published_by_pid, pid);

    if (published)
        discard(published, hot);
}

static void withdraw_oldest(struct hot_code *hot)
{
    const struct process_layout *oldest = NULL;

    U64_MAP_FOR_EACH(slot, &hot->published_by_pid) {
        const struct process_layout *published = slot->value;

        if (!oldest || published->valid_ns < oldest->valid_ns)
            oldest = published;
    }
    if (oldest)
        withdraw(hot, oldest->pid);
}

/* A process that has replaced code is likely to do so again, whatever the rate. */
static uint32_t max_outdated_layouts(const struct hot_code *hot, const struct process *process)
{
    return process->code_replaced_ns ? SIZES_MAX_OUTDATED_LAYOUTS
                                     : capture_traits(hot->capture)->max_outdated_layouts;
}

static void publish(struct hot_code *hot, struct process *process, uint64_t unmap_count)
{
    struct process_layout *published = u64_map_get(&hot->published_by_pid, process->pid);
    struct process_layout layout = {
        .image = process->image, .pid = process->pid, .huge_frame = process->huge_frame};
    uint64_t valid_ns = capture_synced_ns(hot->capture);

    if (published && published->checks_unmaps && published->unmap_count != unmap_count &&
        valid_ns - process->code_replaced_ns > REPLACING_GOES_ON_NS)
        process->outdated_layouts++;
    layout.checks_unmaps = process->outdated_layouts < max_outdated_layouts(hot, process);
    layout.unmap_count = layout.checks_unmaps ? unmap_count : 0;
    layout_fill_ranges(&layout, &process->space);
    if (published) {
        layout.valid_ns = published->valid_ns;
        if (!memcmp(&layout, published, sizeof(layout)))
            return;
    } else {
        if (hot->published_by_pid.len >= kernel_tables_max_layouts(hot->kernel))
            withdraw_oldest(hot);
        published = xcalloc(1, sizeof(*published));
        u64_map_put(&hot->published_by_pid, process->pid, published);
    }
    layout.valid_ns = valid_ns;
    *published = layout;
    if (!kernel_tables_set_layout(hot->kernel, &layout))
        withdraw(hot, process->pid);
}

static void want_in_kernel(struct hot_code *hot, struct cached_table *entry)
{
    entry->is_wanted_in_kernel = !entry->table;
    if (entry->table && !entry->is_stand_in)
        kernel_tables_load(hot->kernel, entry->chunk, entry->table);
}

static void prefetch_around(struct hot_code *hot, const struct mapped_range *range, uint64_t bias,
                            uint64_t address)
{
    uint64_t first = address - MIN(address - range->start, PREFETCH_BYTES) + bias;
    uint64_t last = address + MIN(range->end - 1 - address, PREFETCH_BYTES) + bias;

    for (uint64_t chunk = first >> CHUNK_SHIFT; chunk <= last >> CHUNK_SHIFT; chunk++) {
        if (!kernel_tables_has(hot->kernel, chunk) &&
            table_cache_queued(hot->tables) < PREFETCH_MAX_QUEUED_TABLES)
            want_in_kernel(
                hot, table_cache_get(hot->tables, range->mapping->file, chunk << CHUNK_SHIFT));
    }
}

static void heat_tables(struct hot_code *hot, const struct finished_walk *walk, bool is_urgent,
                        bool process_is_hot)
{
    const struct captured_sample *sample = walk->sample;
    AUTO_VEC struct u64_list chunks = {0};

    for (size_t depth = walk->kernel_walked; depth <= sample->user.len; depth++) {
        uint64_t address = depth ? sample->user.frames[depth - 1] : sample->head->user_leaf;
        const struct mapped_range *range =
            address_space_find(&walk->process->space, address, sample->head->time_ns);
        uint64_t bias = range ? mapping_position_bias(range->mapping) : BIAS_UNREAD;
        uint64_t chunk = (address + bias) >> CHUNK_SHIFT;

        if (bias <= BIAS_UNREAD || (chunks.len && chunks.items[chunks.len - 1] == chunk))
            continue;
        VEC_PUSH(&chunks, chunk);
        if (is_urgent && process_is_hot)
            prefetch_around(hot, range, bias, address);
    }
    u64_list_sort_unique(&chunks);
    VEC_FOR_EACH(chunk, &chunks) {
        struct cached_table *entry = table_cache_peek(hot->tables, *chunk);

        if (entry &&
            (++entry->stack_copies >= HOT_TABLE_COPIES || is_urgent || walk->has_runtime) &&
            process_is_hot)
            want_in_kernel(hot, entry);
    }
}

void hot_code_note_walk(struct hot_code *hot, const struct finished_walk *walk)
{
    struct process *process = walk->process;

    if (!hot->kernel)
        return;

    bool is_cut_short = walk->sample->head->stack_end == TRUNCATED_COPY_SHORT;

    /* Only the kernel can see all of such a stack. */
    bool is_urgent = walk->outgrew_copy || is_cut_short;
    bool is_hot =
        (++process->stack_copies >= HOT_PROCESS_COPIES || is_urgent || walk->has_runtime) &&
        process_table_is_running(hot->processes, process->pid, process->image);

    /* A walk that ends in the gap shows that the frame is gone. */
    if (walk->outgrew_copy && (walk->huge_frame.bytes || is_cut_short))
        process->huge_frame = walk->huge_frame;
    if (is_urgent)
        process->outdated_layouts = SIZES_MAX_OUTDATED_LAYOUTS;
    heat_tables(hot, walk, is_urgent, is_hot);
    if (is_hot)
        publish(hot, process, walk->sample->unmap_count);
}

void hot_code_note_wait(struct hot_code *hot, struct process *process, uint64_t chunk,
                        uint64_t unmap_count, bool has_runtime)
{
    struct cached_table *entry = table_cache_peek(hot->tables, chunk);
    bool is_due = capture_traits(hot->capture)->expects_bursts
                      ? !(++entry->stack_copies % BURST_WAITING_COPIES)
                      : has_runtime;

    if (!hot->kernel || !is_due ||
        !process_table_is_running(hot->processes, process->pid, process->image))
        return;
    want_in_kernel(hot, entry);
    publish(hot, process, unmap_count);
}

void hot_code_note_event(struct hot_code *hot, const struct process_event *event)
{
    const struct process_layout *published = u64_map_get(&hot->published_by_pid, event->pid);

    if (event->type == PROCESS_EVENTS_LOST)
        u64_map_retain(&hot->published_by_pid, discard, hot);
    else if (published && event->type == PROCESS_MAP &&
             layout_is_contradicted(published, &event->region))
        withdraw(hot, event->pid);
}

void hot_code_note_table(struct hot_code *hot, uint64_t chunk)
{
    struct cached_table *entry = table_cache_peek(hot->tables, chunk);

    if (entry->is_wanted_in_kernel)
        want_in_kernel(hot, entry);
}

static bool keep_if_running(void *value, void *context)
{
    const struct process_layout *published = value;
    const struct hot_code *hot = context;

    return process_table_is_running(hot->processes, published->pid, published->image) ||
           discard(value, context);
}

void hot_code_sweep(struct hot_code *hot)
{
    u64_map_retain(&hot->published_by_pid, keep_if_running, hot);
}

void hot_code_read_stats(const struct hot_code *hot, struct session_stats *stats)
{
    if (!hot->kernel)
        return;

    struct kernel_tables_stats kernel = kernel_tables_read_stats(hot->kernel);

    stats->tables_loaded = kernel.loaded;
    stats->tables_evicted = kernel.evicted;
}
