#include "runtime/inspector.h"

#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/hash.h"
#include "base/text.h"
#include "base/u64_map.h"
#include "worker/bad_files.h"
#include "worker/worker.h"

/* Most hold no runtime, and take a hundred bytes. */
#define MAX_IDLE_FILES 1024

/* Of one prospect, in one process. The files of a process that had more than MAX_IDLE_FILES would
 * evict each other, and be inspected without end. */
#define MAX_SEARCHED_RANGES 256

/* The smallest runtime, LuaJIT, has half as much code again. */
#define RUNTIME_MIN_CODE_BYTES (256 * KIB)

#define JOB_TIMEOUT_NS (10 * NS_PER_SECOND)

struct inspector {
    struct worker *worker;
    struct u64_map files;
    struct bad_files suspended; /* by the keys of `files` */
    uint64_t use_clock;
    uint32_t ignored;
    void (*on_inspected)(void *context, struct inspected_file *file);
    void *context;
};

struct inspector *inspector_new(struct event_base *loop, uint32_t ignored,
                                void (*on_inspected)(void *context, struct inspected_file *file),
                                void *context)
{
    struct inspector *inspector = xcalloc(1, sizeof(*inspector));

    *inspector = (struct inspector){.worker = worker_new(loop, WORKER_IDLE_NS),
                                    .ignored = ignored,
                                    .on_inspected = on_inspected,
                                    .context = context};
    return inspector;
}

static void free_file(struct inspected_file *file)
{
    object_file_release(file->file);
    free(file->found);
    free(file->path);
    free(file);
}

void inspector_free(struct inspector *inspector)
{
    if (!inspector)
        return;
    worker_free(inspector->worker);
    U64_MAP_FOR_EACH(slot, &inspector->files)
        free_file(slot->value);
    u64_map_free(&inspector->files);
    bad_files_free(&inspector->suspended);
    free(inspector);
}

static void evict_oldest(struct inspector *inspector)
{
    struct inspected_file *oldest = NULL;
    size_t idle = 0;

    if (inspector->files.len <= MAX_IDLE_FILES)
        return;
    U64_MAP_FOR_EACH(slot, &inspector->files) {
        struct inspected_file *file = slot->value;

        if (file->users || file->is_pending)
            continue;
        idle++;
        if (!oldest || file->last_used < oldest->last_used)
            oldest = file;
    }
    if (oldest && idle > MAX_IDLE_FILES)
        free_file(u64_map_remove(&inspector->files, oldest->key));
}

/* The runtime whose file is usually called so, or RUNTIME_COUNT. */
static uint32_t usual_runtime(const struct inspector *inspector, const char *path)
{
    const char *slash = strrchr(path, '/');

    for (uint32_t runtime = 0; slash && runtime < RUNTIME_COUNT; runtime++) {
        if (!(inspector->ignored >> runtime & 1) && runtimes[runtime]->is_usual_file(slash + 1))
            return runtime;
    }
    return RUNTIME_COUNT;
}

/* A failure is worth a line only where the file's name promises a runtime. */
static struct inspection *take_reply(const struct inspected_file *file,
                                     const struct worker_result *result)
{
    AUTO_FREE struct inspection *found = xcalloc(1, sizeof(*found));

    if (result->outcome != WORKER_REPLIED || result->reply.len != sizeof(*found)) {
        found->runtime = usual_runtime(file->owner, file->path);
        snprintf(found->refusal, sizeof(found->refusal), "cannot inspect the file: %s",
                 result->outcome == WORKER_REPLIED ? WORKER_MALFORMED_REPLY : result->cause);
    } else if (result->reply.data[offsetof(struct inspection, file.is_present)]) {
        memcpy(found, result->reply.data, sizeof(*found));
        found->file.version[sizeof(found->file.version) - 1] = '\0';
        found->refusal[sizeof(found->refusal) - 1] = '\0';
    } else {
        return NULL;
    }
    found->file.is_present = true;
    return found->runtime < RUNTIME_COUNT ? TAKE(found) : NULL;
}

static void on_result(void *context, const struct worker_result *result)
{
    struct inspected_file *file = context;
    struct inspector *inspector = file->owner;

    evict_oldest(inspector);
    object_file_release(TAKE(file->file));
    file->found = take_reply(file, result);
    file->is_pending = false;
    file->needs_retry = result->was_cut_short || result->outcome == WORKER_UNAVAILABLE;
    if (file->needs_retry)
        bad_files_suspend(&inspector->suspended, file->key, 0, clock_ns(CLOCK_MONOTONIC));
    else
        bad_files_acquit(&inspector->suspended, file->key, 0);
    if (file->is_awaited)
        inspector->on_inspected(inspector->context, file);
}

struct inspected_file *inspector_look_ahead(struct inspector *inspector, struct object_file *object)
{
    uint64_t key = hash_combine(0, object->id);
    struct inspected_file *file = u64_map_get(&inspector->files, key);

    bad_files_review(&inspector->suspended, key, clock_ns(CLOCK_MONOTONIC));

    bool is_due = !file || (file->needs_retry && !bad_files_has(&inspector->suspended, key));
    int fd = is_due ? object_file_contents(object) : -1;

    if (fd >= 0) {
        if (!file) {
            file = xcalloc(1, sizeof(*file));
            *file = (struct inspected_file){
                .path = xstrdup(object->path), .owner = inspector, .key = key};
            file->has_usual_name = usual_runtime(inspector, file->path) < RUNTIME_COUNT;
            u64_map_put(&inspector->files, key, file);
        }
        free(TAKE(file->found));
        file->is_pending = true;
        file->is_awaited = false;
        file->has_been_reported = false;
        file->needs_retry = false;
        file->file = object_file_retain(object);
        worker_submit(inspector->worker, &(struct worker_request){
                                             .job = WORKER_JOB_RUNTIME,
                                             .fds = {fd},
                                             .fd_count = 1,
                                             .stamp = object_file_stamp(object),
                                             .input = {(const uint8_t *)&inspector->ignored,
                                                       sizeof(inspector->ignored)},
                                             .max_reply_bytes = sizeof(struct inspection),
                                             .timeout_ns = JOB_TIMEOUT_NS,
                                             .done = on_result,
                                             .context = file,
                                         });
    }
    if (file)
        file->last_used = ++inspector->use_clock;
    return file;
}

struct inspected_file *inspector_look(struct inspector *inspector, struct object_file *object)
{
    struct inspected_file *file = inspector_look_ahead(inspector, object);

    if (file)
        file->is_awaited = true;
    return file;
}

struct inspected_file *inspector_recall(const struct inspector *inspector,
                                        const struct object_file *object)
{
    return object ? u64_map_get(&inspector->files, hash_combine(0, object->id)) : NULL;
}

/* Nearly every process has these, and looking at them would start a worker for each recording. */
static bool is_system_library(const char *path)
{
    static const char *const prefixes[] = {"libc.so", "libc-",    "libm.so",
                                           "libm-",   "ld-musl-", "libstdc++.so"};

    for (size_t i = 0; i < ARRAY_LEN(prefixes); i++) {
        if (text_starts_with(basename(path), prefixes[i]))
            return true;
    }
    return false;
}

bool inspector_ignores_all(const struct inspector *inspector)
{
    return !(~inspector->ignored & ((1U << RUNTIME_COUNT) - 1));
}

enum prospect inspector_prospect(const struct inspector *inspector,
                                 const struct code_region *region, bool is_main_program)
{
    if (*region->name != '/' || inspector_ignores_all(inspector))
        return PROSPECT_NONE;
    if (usual_runtime(inspector, region->name) < RUNTIME_COUNT)
        return PROSPECT_LIKELY;
    if (region->end - region->start < RUNTIME_MIN_CODE_BYTES || code_region_is_anonymous(region) ||
        is_system_library(region->name))
        return PROSPECT_NONE;
    return is_main_program ? PROSPECT_LIKELY : PROSPECT_POSSIBLE;
}

static bool is_busy(const struct inspector *inspector)
{
    U64_MAP_FOR_EACH(slot, &inspector->files) {
        if (((const struct inspected_file *)slot->value)->is_pending)
            return true;
    }
    return false;
}

static void on_deadline(evutil_socket_t fd, short what, void *has_passed)
{
    (void)fd, (void)what;
    *(bool *)has_passed = true;
}

static bool is_finished(void *value, void *context)
{
    struct inspected_file *file = value;
    bool is_pending = file->is_pending;

    (void)context;
    if (is_pending)
        free_file(file);
    return !is_pending;
}

/* The caller's loop cannot be run: it may be running, or have handlers that are not ready. */
void inspector_look_now(struct inspector *inspector, struct object_file *const *objects,
                        size_t count, uint64_t patience_ns)
{
    struct event_base *loop = count && !is_busy(inspector) ? event_base_new() : NULL;
    struct worker *usual = inspector->worker;
    struct timeval patience = timeval_from_ns(patience_ns);
    bool has_passed = false;

    if (!loop)
        return;
    inspector->worker = worker_new(loop, WORKER_IDLE_NS);
    for (size_t i = 0; i < count; i++)
        inspector_look_ahead(inspector, objects[i]);
    has_passed = event_base_once(loop, -1, EV_TIMEOUT, on_deadline, &has_passed, &patience);
    while (!has_passed && is_busy(inspector) && !event_base_loop(loop, EVLOOP_ONCE))
        continue;
    worker_free(inspector->worker);
    inspector->worker = usual;
    u64_map_retain(&inspector->files, is_finished, NULL);
    event_base_free(loop);
}

static uint64_t load_bias(const struct inspection *found, const struct code_region *region)
{
    uint64_t region_end = region->file_offset + (region->end - region->start);
    uint64_t most_shared = 0;
    uint64_t bias = 0;

    for (size_t i = 0; found && i < INSPECTION_MAX_SEGMENTS; i++) {
        const struct code_segment *segment = &found->segments[i];
        uint64_t start = MAX(segment->file_offset, region->file_offset);
        uint64_t end = MIN(segment->file_offset + segment->size_bytes, region_end);

        if (start < end && end - start > most_shared) {
            most_shared = end - start;
            bias = region->start - region->file_offset + segment->file_offset - segment->address;
        }
    }
    return bias;
}

/* A single-file .NET program also maps the assemblies that follow its ELF file. */
static bool holds_own_code(const struct inspection *found, const struct code_region *region)
{
    for (size_t i = 0; i < INSPECTION_MAX_SEGMENTS; i++) {
        if (region->file_offset < found->segments[i].file_offset + found->segments[i].size_bytes)
            return true;
    }
    return false;
}

static int rank(const struct inspected_file *file)
{
    if (!file || (!file->found && !file->is_pending))
        return 0;
    if (inspected_file_is_supported(file))
        return runtimes[file->found->runtime]->is_often_a_plugin ? 3 : 5;
    return file->is_pending ? 4 : file->needs_retry ? 2 : 1;
}

/* V8 maps a part of its file a second time, and a library that was closed and opened again leaves
 * its old range behind. */
static bool is_truer(const struct mapped_range *range, const struct mapped_range *other)
{
    uint64_t len = range->end - range->start;
    uint64_t other_len = other->end - other->start;

    return len != other_len ? len > other_len : range->born_ns > other->born_ns;
}

struct best_file {
    struct inspected_file *file;
    const struct mapped_range *range;
};

static struct runtime_match match_of(struct best_file best)
{
    return (struct runtime_match){
        best.file, best.file ? load_bias(best.file->found, &best.range->mapping->region) : 0};
}

static void search_among(struct inspector *inspector, const struct address_space *space,
                         enum prospect prospect, struct best_file *best)
{
    size_t searched = 0;

    RANGE_SET_FOR_EACH(range, &space->current) {
        const struct mapping *mapping = range->mapping;

        if (!mapping->file || !mapping->file->is_elf ||
            inspector_prospect(inspector, &mapping->region, mapping->is_main_program) != prospect)
            continue;
        if (searched++ == MAX_SEARCHED_RANGES)
            break;

        struct inspected_file *file = inspector_look(inspector, mapping->file);

        if (file && inspected_file_is_supported(file) &&
            !holds_own_code(file->found, &mapping->region))
            continue;
        if (rank(file) > rank(best->file) ||
            (best->file && rank(file) == rank(best->file) && is_truer(range, best->range)))
            *best = (struct best_file){file, range};
    }
}

struct runtime_match inspector_search(struct inspector *inspector,
                                      const struct address_space *space)
{
    struct best_file best = {0};

    /* A runtime's process may map hundreds of large extensions. */
    search_among(inspector, space, PROSPECT_LIKELY, &best);
    if (!best.file || (!best.file->is_pending && !inspected_file_is_supported(best.file)))
        search_among(inspector, space, PROSPECT_POSSIBLE, &best);
    return match_of(best);
}

struct runtime_match inspector_search_for(const struct inspector *inspector,
                                          const struct address_space *space,
                                          enum runtime_id runtime)
{
    struct best_file best = {0};

    RANGE_SET_FOR_EACH(range, &space->current) {
        const struct mapping *mapping = range->mapping;
        struct inspected_file *file = inspector_recall(inspector, mapping->file);

        if (file && inspected_file_is_supported(file) && file->found->runtime == runtime &&
            holds_own_code(file->found, &mapping->region) &&
            (!best.file || is_truer(range, best.range)))
            best = (struct best_file){file, range};
    }
    return match_of(best);
}
