#include "process/process_table.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/u64_map.h"
#include "process/file_opener.h"
#include "process/kernel_clock.h"
#include "process/moved_code.h"
#include "process/proc.h"

#define NEVER UINT64_MAX

#define SLOW_MOVE_MIN_BYTES (2 * MIB) /* a huge page */
#define MOVE_MAX_NS NS_PER_SECOND
#define MOVE_LOOK_PERIOD_NS (100 * NS_PER_MS)
#define MAX_LOOKS_FOR_MOVES 32 /* in one process */

/* A leaf is always code, but a garbage frame pointer also gives callers that no mapping holds. */
#define MISS_SNAPSHOT_PERIOD_NS (5 * NS_PER_SECOND)

/* Unmapped ranges are found by a snapshot, whenever the count has doubled and grown by this. */
#define STALE_RANGES_SLACK 64

/* Samples wait this long for a helper that is late, and then go on without what it was to bring. */
#define PATIENCE_NS NS_PER_SECOND

struct process_table {
    struct u64_map by_pid; /* the newest of each */
    struct object_files *files;
    struct file_opener opener;
    const struct recording *recording; /* or NULL */
    struct address_space kernel_code;
    struct bytes_clock clock;
    struct mapped_range stand_in; /* what process_table_locate last gave in place of a range */
    uint64_t sampled_count;
    bool may_have_missed_exits;
};

uint64_t process_table_now_ns(const struct process_table *table)
{
    if (table->recording)
        return table->recording->now_ns(table->recording->context);
    return kernel_clock_now_ns(table->clock.offset_ns);
}

/* Asked of a process whose leader has exited. */
static bool has_other_threads(const struct process_table *table, uint32_t pid)
{
    return !table->recording && proc_thread_count(pid) > 1;
}

struct process_table *process_table_new(int64_t clock_offset_ns, const struct recording *recording,
                                        struct helpers *helpers)
{
    struct process_table *table = xcalloc(1, sizeof(*table));

    table->files = object_files_new(recording ? NULL : helpers);
    table->opener = (struct file_opener){helpers, table->files, .clock = &table->clock};
    table->recording = recording;
    table->clock.offset_ns = clock_offset_ns;
    table->clock.swept_ns = process_table_now_ns(table);
    return table;
}

static void free_lineage(struct process *process)
{
    while (process) {
        struct process *earlier = process->earlier;

        address_space_free(&process->space);
        free(process->executable);
        free(process);
        process = earlier;
    }
}

void process_table_free(struct process_table *table)
{
    if (!table)
        return;
    U64_MAP_FOR_EACH(slot, &table->by_pid)
        free_lineage(slot->value);
    u64_map_free(&table->by_pid);
    address_space_free(&table->kernel_code);
    file_opener_free(&table->opener);
    object_files_free(table->files);
    free(table);
}

/* Starts a process of which nothing is known, and ends the one that had its PID. */
static struct process *start(struct process_table *table, uint32_t pid, uint64_t born_ns)
{
    struct process *process = xcalloc(1, sizeof(*process));
    struct process *earlier = u64_map_put(&table->by_pid, pid, process);

    *process = (struct process){
        .pid = pid,
        .earlier = earlier,
        .born_ns = born_ns,
        .ended_ns = NEVER,
    };
    if (earlier) {
        earlier->ended_ns = MIN(earlier->ended_ns, born_ns);
        if (earlier->snapshot_ns > born_ns)
            address_space_drop_snapshots_after(&earlier->space, born_ns);
        if (earlier->executable_read_ns > born_ns)
            free(TAKE(earlier->executable));
    }
    return process;
}

static struct process *current(struct process_table *table, uint32_t pid)
{
    struct process *process = u64_map_get(&table->by_pid, pid);

    return process ? process : start(table, pid, 0);
}

static struct file_origin origin_of(const struct process *process)
{
    return (struct file_origin){
        .pid = process->leader_has_exited ? proc_other_thread(process->pid) : process->pid,
        .parent_pid = process->parent_pid,
    };
}

static void open_file(struct process_table *table, const struct process *process,
                      struct mapping *mapping)
{
    /* What was out of reach through a child that has ended may be found through its parent. */
    bool is_worth_retry =
        mapping->file && mapping->file->is_missing && mapping->opened_for != process->pid;

    if ((mapping->opened_for && !is_worth_retry) || mapping->may_be_moved)
        return;
    mapping->opened_for = process->pid;
    if (!code_region_has_file(&mapping->region))
        return;
    if (table->recording)
        mapping_set_file(
            mapping, object_files_open_recorded(table->files, &mapping->region, table->recording));
    else
        file_opener_open(&table->opener, mapping, origin_of(process));
}

static void open_files(struct process_table *table, struct process *process)
{
    RANGE_SET_FOR_EACH(range, &process->space.current)
        open_file(table, process, range->mapping);
}

/* `path` may be NULL. */
static void set_executable(struct process *process, const char *path)
{
    if (path && !process->executable)
        process->executable = xstrdup(basename(path));
}

static void read_executable(struct process *process)
{
    AUTO_FREE char *path = proc_executable(process->pid);

    set_executable(process, path);
    process->executable_read_ns = process->snapshot_ns;
}

static void take_snapshot(struct process_table *table, struct process *process)
{
    if (table->recording) {
        process->doubt_since_ns = NEVER;
        return;
    }

    AUTO_PROC_MAPS struct proc_maps maps = {0};
    bool was_read = false;
    bool is_first = !process->snapshot_ns && !process->born_ns;

    if (process->ended_ns == NEVER &&
        !file_errand_read_maps(table->opener.helpers, process->pid, &maps, &was_read)) {
        if (!process->maps_awaited_since_ns)
            process->maps_awaited_since_ns = process_table_now_ns(table);
        return;
    }
    process->maps_awaited_since_ns = 0;
    process->snapshot_ns = process_table_now_ns(table);
    if (was_read) {
        process->leader_has_exited |= maps.leader_has_exited;
        moved_code_restore(table->opener.helpers, process->pid, &process->space, &maps);
        address_space_reconcile(&process->space, maps.regions.items, maps.regions.len,
                                process->doubt_since_ns, process->snapshot_ns);
        if (is_first && process->space.current.len)
            range_set_from(&process->space.current, 0)->mapping->is_main_program = true;
        if (!process->executable)
            read_executable(process);
        if (process->image)
            open_files(table, process);
    } else if (!proc_thread_count(process->pid)) {
        process->leader_has_exited = true;
    }
    process->doubt_since_ns = NEVER;
    process->snapshot_ranges = process->space.current.len;
}

static void apply_fork(struct process_table *table, const struct process_event *event)
{
    struct process *parent = event->parent_pid ? current(table, event->parent_pid) : NULL;
    struct process *child = start(table, event->pid, event->time_ns);

    if (!parent)
        return;
    /* The child may be gone before we could read its own mappings. */
    if (parent->doubt_since_ns != NEVER)
        take_snapshot(table, parent);
    address_space_fork(&child->space, &parent->space);
    child->parent_pid = parent->pid;
    child->is_fork = true;
    child->snapshot_ranges = parent->snapshot_ranges;

    /* A snapshot from after the fork may show the parent's next program. */
    bool is_certain = parent->snapshot_ns < event->time_ns && child->space.current.len;

    if (is_certain)
        set_executable(child, parent->executable);
    child->doubt_since_ns = is_certain ? NEVER : event->time_ns;
}

static void apply_exec(struct process_table *table, const struct process_event *event)
{
    struct process *process = start(table, event->pid, event->time_ns);

    process->parent_pid = process->earlier ? process->earlier->parent_pid : 0;
    process->doubt_since_ns = NEVER;
    process->awaits_main_program = true;
}

static void apply_map(struct process_table *table, const struct process_event *event)
{
    struct process *process = current(table, event->pid);
    struct mapping *mapping = address_space_map(&process->space, &event->region, event->time_ns);

    if (!mapping)
        return;
    mapping->is_main_program = process->awaits_main_program;
    if (mapping->is_main_program)
        set_executable(process, mapping->region.name);
    process->awaits_main_program = false;
    if (mapping->replaces_code) {
        process->code_replaced_ns = event->time_ns;
        process->outdated_layouts = 0;
    }
    if (process->image)
        open_file(table, process, mapping);
}

static void apply_loss(struct process_table *table, uint64_t since_ns)
{
    U64_MAP_FOR_EACH(slot, &table->by_pid) {
        struct process *process = slot->value;

        process->doubt_since_ns = MIN(process->doubt_since_ns, since_ns);
    }
    table->may_have_missed_exits = !table->recording;
}

void process_table_apply(struct process_table *table, const struct process_event *event)
{
    const struct code_region *region = &event->region;

    switch (event->type) {
    case PROCESS_FORK:
        apply_fork(table, event);
        break;
    case PROCESS_EXEC:
        apply_exec(table, event);
        break;
    case PROCESS_MAP:
        apply_map(table, event);
        break;
    case PROCESS_LEADER_EXIT:
        current(table, event->pid)->leader_has_exited = true;
        break;
    case PROCESS_EVENTS_LOST:
        apply_loss(table, event->time_ns);
        break;
    case KERNEL_CODE_LOAD:
        address_space_map(&table->kernel_code, region, event->time_ns);
        break;
    case KERNEL_CODE_UNLOAD:
        address_space_unmap(&table->kernel_code, region->start, region->end, event->time_ns);
        break;
    case PROCESS_WORTH_PREPARING:
        process_table_prepare(table, event->pid);
        break;
    case PROCESS_OOM_KILL:
        break;
    }
}

void process_table_note_sync(struct process_table *table, uint64_t time_ns)
{
    table->clock.synced_ns = MAX(table->clock.synced_ns, time_ns);
}

void process_table_prepare(struct process_table *table, uint32_t pid)
{
    struct process *process = current(table, pid);

    if (process->doubt_since_ns == NEVER)
        return;
    process->is_prepared = true;
    take_snapshot(table, process);
    open_files(table, process);
}

static struct process *find(struct process_table *table, uint32_t pid, uint64_t image,
                            uint64_t time_ns)
{
    struct process *newest = current(table, pid);
    struct process *by_time = NULL;

    for (struct process *process = newest; process; process = process->earlier) {
        if (process->image == image)
            return process;
        if (!by_time && process->born_ns <= time_ns)
            by_time = process;
    }
    if (by_time && !by_time->image)
        return by_time;
    if (by_time == newest)
        return start(table, pid, time_ns); /* its fork or exec was lost */

    /* It came and went unseen, before the newest. */
    struct process *unseen = xcalloc(1, sizeof(*unseen));

    *unseen = (struct process){
        .pid = pid,
        .earlier = newest->earlier,
        .born_ns = time_ns,
        .ended_ns = newest->born_ns,
    };
    newest->earlier = unseen;
    return unseen;
}

struct process *process_table_resolve(struct process_table *table, uint32_t pid, uint64_t image,
                                      uint64_t time_ns)
{
    struct process *process = find(table, pid, image, time_ns);

    process_table_note_sync(table, time_ns);
    if (process->doubt_since_ns != NEVER)
        take_snapshot(table, process);
    if (!process->image) {
        process->image = image;
        open_files(table, process);
    }
    return process;
}

const char *process_table_executable(const struct process_table *table, uint32_t pid,
                                     uint64_t image, uint64_t time_ns)
{
    const struct process *by_time = NULL;

    for (const struct process *process = u64_map_get(&table->by_pid, pid); process;
         process = process->earlier) {
        if (process->image == image)
            return process->executable;
        if (!by_time && process->born_ns <= time_ns)
            by_time = process;
    }
    return by_time && !by_time->image ? by_time->executable : NULL;
}

/* Code that runs has been copied by then. A mere caller may still be on its way, if it is much. */
static void look_for_moved_code(struct process_table *table, struct process *process,
                                const struct mapped_range *range, uint64_t time_ns, bool is_leaf)
{
    struct mapping *mapping = range->mapping;
    bool is_last_look = is_leaf || time_ns - range->born_ns > MOVE_MAX_NS ||
                        mapping->region.end - mapping->region.start < SLOW_MOVE_MIN_BYTES;

    if (range->died_ns != NEVER || process->looks_for_moves == MAX_LOOKS_FOR_MOVES) {
        mapping->may_be_moved = false;
    } else if (is_last_look || time_ns > process->snapshot_ns + MOVE_LOOK_PERIOD_NS) {
        process->looks_for_moves++;
        mapping->users++;
        take_snapshot(table, process);
        mapping->may_be_moved = !is_last_look || process->maps_awaited_since_ns;
        mapping_release(mapping);
    }
}

const struct mapped_range *process_table_locate(struct process_table *table,
                                                struct process *process, uint64_t address,
                                                uint64_t time_ns, bool is_leaf)
{
    const struct mapped_range *range = address_space_find(&process->space, address, time_ns);
    uint64_t retry_ns = is_leaf
                            ? process->snapshot_ns
                            : MAX(process->snapshot_ns, process->born_ns) + MISS_SNAPSHOT_PERIOD_NS;

    /* mremap moves code without an event. */
    if (!range && time_ns > retry_ns) {
        take_snapshot(table, process);
        range = address_space_find(&process->space, address, time_ns);
    }
    if (range && range->mapping->may_be_moved) {
        look_for_moved_code(table, process, range, time_ns, is_leaf);
        range = address_space_find(&process->space, address, time_ns);
    }
    /* Events were lost, and /proc has yet to make up for them. */
    if (!range || (process->maps_awaited_since_ns && time_ns >= process->doubt_since_ns))
        return NULL;
    open_file(table, process, range->mapping);
    range->mapping->last_sampled_ns = time_ns;

    struct mapping *mapping = table->recording
                                  ? range->mapping
                                  : mapped_bytes_at(range, table->files, time_ns, &table->clock);

    if (mapping == range->mapping)
        return range;
    table->stand_in = *range;
    table->stand_in.mapping = mapping;
    table->stand_in.born_ns = time_ns; /* newer than any tables that the kernel walked it by */
    return &table->stand_in;
}

bool process_table_is_awaited(const struct process_table *table, const struct process *process)
{
    if (!process->maps_awaited_since_ns && LIST_EMPTY(&table->opener.late))
        return false;

    uint64_t since_ns = process_table_now_ns(table) - PATIENCE_NS;

    return (process->doubt_since_ns != NEVER && process->maps_awaited_since_ns > since_ns) ||
           file_opener_is_awaited(&table->opener, &process->space, since_ns);
}

struct object_files *process_table_files(const struct process_table *table)
{
    return table->files;
}

struct helpers *process_table_helpers(const struct process_table *table)
{
    return table->opener.helpers;
}

const struct process *process_table_newest(const struct process_table *table, uint32_t pid)
{
    return u64_map_get(&table->by_pid, pid);
}

bool process_table_is_running(const struct process_table *table, uint32_t pid, uint64_t image)
{
    const struct process *process = u64_map_get(&table->by_pid, pid);

    return process && process->image == image && process->ended_ns == NEVER &&
           (!process->leader_has_exited || has_other_threads(table, pid));
}

void process_table_note_sample(struct process_table *table, struct process *process)
{
    table->sampled_count += !process->is_sampled;
    process->is_sampled = true;
}

uint64_t process_table_sampled_count(const struct process_table *table)
{
    return table->sampled_count;
}

const char *process_table_kernel_code(const struct process_table *table, uint64_t address,
                                      uint64_t time_ns)
{
    const struct mapped_range *range = address_space_find(&table->kernel_code, address, time_ns);

    if (!range && table->recording && table->recording->kernel_stand_in)
        return table->recording->kernel_stand_in(table->recording->context, address);
    return range ? range->mapping->region.name : NULL;
}

void process_table_add_past_kernel_code(struct process_table *table,
                                        const struct code_region *region, uint64_t until_ns)
{
    address_space_add_past(&table->kernel_code, region, until_ns);
}

static bool sweep_lineage(void *value, void *context)
{
    struct process *newest = value;
    struct process_table *table = context;

    if (newest->ended_ns < table->clock.swept_ns) {
        free_lineage(newest);
        return false;
    }
    if (table->may_have_missed_exits && !proc_thread_count(newest->pid))
        newest->leader_has_exited = true;
    if (newest->ended_ns == NEVER && newest->leader_has_exited &&
        !has_other_threads(table, newest->pid))
        newest->ended_ns = process_table_now_ns(table);
    if (newest->space.current.len > newest->snapshot_ranges * 2 + STALE_RANGES_SLACK)
        take_snapshot(table, newest);
    for (struct process *process = newest; process; process = process->earlier) {
        address_space_forget_before(&process->space, table->clock.swept_ns);
        if (process->earlier && process->earlier->ended_ns < table->clock.swept_ns)
            free_lineage(TAKE(process->earlier));
    }
    return true;
}

static void review_mounts(struct process_table *table)
{
    U64_MAP_FOR_EACH(slot, &table->by_pid) {
        struct process *process = slot->value;

        if ((process->image || process->is_prepared) && process->ended_ns == NEVER &&
            file_opener_review_mounts(&table->opener, &process->space, origin_of(process)))
            take_snapshot(table, process);
    }
}

void process_table_sweep(struct process_table *table, uint64_t time_ns)
{
    table->clock.swept_ns = time_ns;
    u64_map_retain(&table->by_pid, sweep_lineage, table);
    table->may_have_missed_exits = false;
    if (object_files_hold_mounts(table->files))
        review_mounts(table);
    address_space_forget_before(&table->kernel_code, time_ns);
}

bool process_table_take_forgotten_file(struct process_table *table, struct forgotten_file *out)
{
    return object_files_take_forgotten(table->files, out);
}
