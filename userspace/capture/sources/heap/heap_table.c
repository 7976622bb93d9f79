#include "capture/sources/heap/heap_table.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "capture/sources/heap/heap_ranges.h"
#include "host/host.h"
#include "sampler.skel.h"

#define BATCH_ENTRIES 4096
#define ENTRIES_PER_BREAK 32768
#define MAX_RANGES ((size_t)256 * 1024)
#define MAX_KEPT_PIDS 1024

/* What the collector knows of an image beside its entry in BPF. */
struct image_notes {
    struct heap_ranges ranges;
    uint32_t lost_range_records;
    bool has_refusal;
};

struct heap_table {
    const struct source_setup *setup;
    const struct sampler_bpf *bpf;
    volatile struct heap_control *control;
    struct u64_map notes; /* by image */
    size_t range_count;
    struct id_list kept_pids;
    struct heap_reading remains; /* of the images that a sweep has removed */
    uint64_t swept_images;       /* the counts of heap_control at the last scan */
    uint64_t swept_blocks;
    uint64_t untracked_ranges;
    uint64_t untracked_range_bytes;
    uint64_t live_blocks;
};

struct scanned_image {
    uint64_t image;
    struct heap_image entry;
    struct heap_holding owner;
    struct heap_reading *sum; /* NULL where it does not count */
};

/* One pass over the table. */
struct scan {
    struct heap_table *table;
    struct heap_reading *running; /* gets what running images hold; NULL in a sweep */
    VEC(struct scanned_image) images;
    struct u64_map by_image;
    VEC(struct heap_key) stale;
    uint64_t live_blocks;
    size_t entries_since_break;
};

/* Whether processes that have nothing to do with each other may compete for room. */
static bool is_shared(const struct capture_config *config)
{
    const struct capture_target *target = &config->target;

    return config->heap.is_continuous ||
           !(target->follows_command || target->pids.len || target->tids.len);
}

void heap_table_configure(struct sampler *sampler, const struct capture_config *capture)
{
    const struct heap_config *config = &capture->heap;
    struct sampler_bpf *bpf = sampler->bpf;
    bool grows = host_maps_can_grow();
    uint64_t blocks = config->max_blocks ?: sizes_heap_blocks(heap_config_rate(config), grows);

    bpf->rodata->heap_settings.shared_blocks = is_shared(capture) ? blocks : 0;
    bpf_map__set_max_entries(bpf->maps.heap_blocks, (uint32_t)blocks);
    bpf_map__set_max_entries(bpf->maps.heap_images, HEAP_MAX_IMAGES);
    if (grows) {
        bpf_map__set_map_flags(bpf->maps.heap_blocks, BPF_F_NO_PREALLOC);
        bpf_map__set_map_flags(bpf->maps.heap_images, BPF_F_NO_PREALLOC);
    }
}

struct heap_table *heap_table_new(const struct source_setup *setup, const struct sampler *sampler)
{
    struct heap_table *table = xcalloc(1, sizeof(*table));

    /* A twin shares the first sampler's variables, and libbpf need not map them for it. */
    *table = (struct heap_table){
        .setup = setup, .bpf = sampler->bpf, .control = &setup->sampler->bpf->bss->heap_control};
    return table;
}

static void free_notes(struct heap_table *table, struct image_notes *notes)
{
    if (!notes)
        return;
    table->range_count -= notes->ranges.count;
    heap_ranges_free(&notes->ranges);
    free(notes);
}

void heap_table_free(struct heap_table *table)
{
    if (!table)
        return;
    U64_MAP_FOR_EACH(slot, &table->notes)
        free_notes(table, slot->value);
    u64_map_free(&table->notes);
    VEC_FREE(&table->kept_pids);
    heap_reading_free(&table->remains);
    free(table);
}

static struct image_notes *notes_of(struct heap_table *table, uint64_t image)
{
    struct image_notes *notes = u64_map_get(&table->notes, image);

    if (!notes)
        u64_map_put(&table->notes, image, notes = xcalloc(1, sizeof(*notes)));
    return notes;
}

void heap_table_take_range(struct heap_table *table, const struct heap_range_record *record)
{
    struct heap_ranges *ranges = &notes_of(table, record->image)->ranges;
    uint64_t own = is_shared(table->setup->config) ? ranges->count : 0;
    bool has_room = heap_share_has_room(own, table->range_count, MAX_RANGES);

    table->range_count -= ranges->count;

    uint64_t untracked = heap_ranges_apply(ranges, record, (uint64_t)getpagesize(), has_room);

    table->range_count += ranges->count;
    table->untracked_ranges += untracked > 0;
    table->untracked_range_bytes += untracked;
}

void heap_table_note_refusal(struct heap_table *table, uint64_t image)
{
    struct heap_image entry;

    /* Only the notes of an image that BPF has are ever freed. */
    if (u64_map_get(&table->notes, image) ||
        !bpf_map_lookup_elem(bpf_map__fd(table->bpf->maps.heap_images), &image, &entry))
        notes_of(table, image)->has_refusal = true;
}

void heap_table_keep(struct heap_table *table, uint32_t pid)
{
    if (table->kept_pids.len < MAX_KEPT_PIDS)
        VEC_PUSH(&table->kept_pids, pid);
}

/* Millions of entries take seconds, in which the kernel's buffers would overflow. */
static void note_progress(struct scan *scan, size_t entries)
{
    scan->entries_since_break += entries;
    if (scan->entries_since_break < ENTRIES_PER_BREAK)
        return;
    scan->entries_since_break = 0;
    bpf_capture_settle(scan->table->setup->capture);
    bpf_capture_sync(scan->table->setup->capture);
}

typedef void entry_fn(struct scan *scan, const void *key, const void *value);

static void for_each_entry(struct scan *scan, const struct bpf_map *map, entry_fn *take)
{
    size_t key_bytes = bpf_map__key_size(map), value_bytes = bpf_map__value_size(map);
    AUTO_FREE char *keys = xcalloc(BATCH_ENTRIES, key_bytes);
    AUTO_FREE char *values = xcalloc(BATCH_ENTRIES, value_bytes);
    uint64_t position = 0;

    for (int failure = 0, is_first = true; !failure; is_first = false) {
        uint32_t count = BATCH_ENTRIES;

        failure = bpf_map_lookup_batch(bpf_map__fd(map), is_first ? NULL : &position, &position,
                                       keys, values, &count, NULL);
        if (failure && errno != ENOENT) {
            notice(scan->table->setup->notices, NOTICE_WARNING,
                   "cannot read the table of live blocks, so the profile lacks some: %s",
                   strerror(errno));
            return;
        }
        for (size_t i = 0; i < count; i++)
            take(scan, keys + i * key_bytes, values + i * value_bytes);
        note_progress(scan, count);
    }
}

static bool outlasts_exit(const struct heap_table *table, uint32_t pid)
{
    const struct capture_config *config = table->setup->config;

    VEC_FOR_EACH(kept, &table->kept_pids) {
        if (*kept == pid)
            return true;
    }
    /* What a server's ended children left behind would look like its leak. */
    return !is_shared(config) && (config->target.follows_command || config->target.tids.len ||
                                  id_list_has(&config->target.pids, pid));
}

static void take_image(struct scan *scan, const void *key, const void *value)
{
    struct scanned_image image = {*(const uint64_t *)key,
                                  .entry = *(const struct heap_image *)value};

    VEC_PUSH(&scan->images, image);
}

/* BPF hears nothing of the old image of a process that is killed within exec, and the kernel skips
 * a tracepoint's program that is running on the same CPU. Such an image must not be held for ever.
 */
static void find_missed_ends(struct scan *scan)
{
    struct u64_map newest = {0}; /* by PID */

    VEC_FOR_EACH(image, &scan->images) {
        const struct scanned_image *other = u64_map_get(&newest, image->entry.pid);

        if (!other || other->entry.began_ns < image->entry.began_ns)
            u64_map_put(&newest, image->entry.pid, image);
    }
    VEC_FOR_EACH(image, &scan->images) {
        struct heap_image *entry = &image->entry;

        if (entry->state != HEAP_IMAGE_RUNNING)
            continue;
        if (u64_map_get(&newest, entry->pid) != image)
            entry->state = HEAP_IMAGE_REPLACED;
        else if (kill((pid_t)entry->pid, 0) && errno == ESRCH)
            entry->state = HEAP_IMAGE_EXITED;
    }
    u64_map_free(&newest);
}

static void take_block(struct scan *scan, const void *key, const void *value)
{
    const struct heap_block *block = value;
    const struct scanned_image *image =
        u64_map_get(&scan->by_image, ((const struct heap_key *)key)->image);

    /* An image that has begun during the scan waits for the next one. */
    if (!image)
        return;
    if (image->entry.state == HEAP_IMAGE_RUNNING)
        scan->live_blocks++;
    else
        VEC_PUSH(&scan->stale, *(const struct heap_key *)key);
    if (!image->sum)
        return;

    struct heap_holding holding = image->owner;

    holding.site = block->site;
    holding.objects = block->objects;
    holding.bytes = block->bytes;
    heap_reading_add(image->sum, &holding);
}

/* An munmap may be among the lost records, so no range from before is known to be there. */
static void forget_ranges(struct heap_table *table, struct heap_ranges *ranges)
{
    table->untracked_ranges += ranges->count;
    table->range_count -= ranges->count;
    table->untracked_range_bytes += heap_ranges_forget(ranges);
}

static void scan_image(struct scan *scan, struct scanned_image *image)
{
    struct heap_table *table = scan->table;
    const struct heap_image *entry = &image->entry;
    struct image_notes *notes = u64_map_get(&table->notes, image->image);

    u64_map_put(&scan->by_image, image->image, image);
    image->owner =
        (struct heap_holding){.pid = entry->pid, .may_be_refused = notes && notes->has_refusal};
    memcpy(image->owner.comm, entry->comm, COMM_BYTES);
    if (entry->state == HEAP_IMAGE_RUNNING)
        image->sum = scan->running;
    else if (entry->state == HEAP_IMAGE_EXITED && outlasts_exit(table, entry->pid))
        image->sum = &table->remains;
    if (!notes)
        return;
    if (notes->lost_range_records != entry->lost_range_records)
        forget_ranges(table, &notes->ranges);
    notes->lost_range_records = entry->lost_range_records;
    if (image->sum)
        heap_ranges_read(&notes->ranges, &image->owner, image->sum);
}

static void remove_ended(struct scan *scan)
{
    struct heap_table *table = scan->table;

    for (size_t i = 0; i < scan->stale.len; i += BATCH_ENTRIES) {
        uint32_t count = (uint32_t)MIN(scan->stale.len - i, BATCH_ENTRIES);

        bpf_map_delete_batch(bpf_map__fd(table->bpf->maps.heap_blocks), scan->stale.items + i,
                             &count, NULL);
        __atomic_fetch_sub(&table->control->blocks, count, __ATOMIC_RELAXED);
        note_progress(scan, count);
    }
    VEC_FOR_EACH(image, &scan->images) {
        if (image->entry.state == HEAP_IMAGE_RUNNING)
            continue;
        bpf_map_delete_elem(bpf_map__fd(table->bpf->maps.heap_images), &image->image);
        free_notes(table, u64_map_remove(&table->notes, image->image));
    }
}

/* A record that was held up in the ring buffer may come after its image has been removed. */
static void remove_stray_notes(struct scan *scan)
{
    struct heap_table *table = scan->table;
    AUTO_VEC VEC(uint64_t) strays = {0};
    struct heap_image entry;

    U64_MAP_FOR_EACH(slot, &table->notes) {
        if (!u64_map_get(&scan->by_image, slot->key) &&
            bpf_map_lookup_elem(bpf_map__fd(table->bpf->maps.heap_images), &slot->key, &entry))
            VEC_PUSH(&strays, slot->key);
    }
    VEC_FOR_EACH(image, &strays)
        free_notes(table, u64_map_remove(&table->notes, *image));
}

static void scan_table(struct heap_table *table, struct heap_reading *running)
{
    struct scan scan = {.table = table, .running = running};

    table->swept_images = table->control->ended_images;
    table->swept_blocks = table->control->ended_blocks;
    for_each_entry(&scan, table->bpf->maps.heap_images, take_image);
    find_missed_ends(&scan);
    /* This brings in the last ranges of the images that have ended. */
    bpf_capture_settle(table->setup->capture);
    VEC_FOR_EACH(image, &scan.images)
        scan_image(&scan, image);
    if (scan.images.len)
        for_each_entry(&scan, table->bpf->maps.heap_blocks, take_block);
    if (!running || !running->is_last)
        remove_ended(&scan);
    remove_stray_notes(&scan);
    table->live_blocks = scan.live_blocks;
    VEC_FREE(&scan.images);
    VEC_FREE(&scan.stale);
    u64_map_free(&scan.by_image);
}

void heap_table_sweep(struct heap_table *table)
{
    const volatile struct heap_control *control = table->control;
    uint64_t capacity = bpf_map__max_entries(table->bpf->maps.heap_blocks);

    if (control->ended_images - table->swept_images > HEAP_MAX_IMAGES / 8 ||
        control->ended_blocks - table->swept_blocks > capacity / 8)
        scan_table(table, NULL);
}

void heap_table_read_stats(const struct heap_table *table, struct capture_stats *out)
{
    const volatile struct heap_control *control = table->control;

    out->heap = (struct heap_stats){
        .untracked_blocks = control->untracked_blocks + table->untracked_ranges,
        .untracked_bytes = control->untracked_bytes + table->untracked_range_bytes,
        .live_blocks = table->live_blocks,
        .max_blocks = bpf_map__max_entries(table->bpf->maps.heap_blocks),
    };
}

void heap_table_read(struct heap_table *table, struct heap_reading *out)
{
    struct capture_stats stats;
    size_t kept = table->kept_pids.len;

    scan_table(table, out);
    VEC_FOR_EACH(holding, &table->remains.holdings)
        heap_reading_add(out, holding);
    if (out->is_glance)
        return;
    heap_reading_free(&table->remains);
    /* A kill that came to light during the scan is for the next reading too. */
    if (kept) {
        table->kept_pids.len -= kept;
        memmove(table->kept_pids.items, table->kept_pids.items + kept,
                table->kept_pids.len * sizeof(*table->kept_pids.items));
    }
    heap_table_read_stats(table, &stats);
    out->untracked_blocks = stats.heap.untracked_blocks;
    out->untracked_bytes = stats.heap.untracked_bytes;
}
