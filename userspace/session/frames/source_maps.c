#include "session/frames/source_maps.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/loop.h"
#include "runtime/dotnet/pdb.h"
#include "runtime/original_line.h"
#include "runtime/script_errand.h"
#include "symbolize/source_map/map_job.h"
#include "worker/worker.h"

#define MAX_SCRIPTS 65536
#define MAX_PENDING_SCRIPTS 128
#define MAX_PENDING_BYTES (128 * MIB) /* of their copies */
#define MAX_TABLE_BYTES (16 * MIB)    /* in all */
#define MAX_COPIES 3                  /* of one script, which may move while it is copied */
#define MAX_WARNINGS 3
#define JOB_TIMEOUT_NS (20 * NS_PER_SECOND)

/* How long profiles wait for a script's files, and then for its table. */
#define ERRAND_PATIENCE_NS (2 * NS_PER_SECOND)
#define JOB_PATIENCE_NS (10 * NS_PER_SECOND)
#define REVIEW_PERIOD_NS (NS_PER_SECOND / 2)

/* Processes that run one build share it. */
struct shared_table {
    struct source_table table;
    uint64_t digest;
    size_t users;
    size_t bytes;
    uint32_t block[];
};

struct script {
    struct source_maps *maps;
    uint64_t owner;
    struct shared_table *table; /* or NULL */
    uint32_t copies;
    bool is_assembly;
    bool wants_copy;
    bool is_forgotten;

    struct pending {
        struct runtime_script script;
        struct helpers *helpers;
        struct found_script found;
        uint64_t deadline_ns;
        TAILQ_ENTRY(script) link;
    } * pending; /* or NULL */
};

/* A location that is to be named again. */
struct waiter {
    struct builder *builder;
    uint32_t location;
    struct frame_name *name; /* it owns its texts */
};

struct source_maps {
    struct event_base *loop;
    const struct notice_sink *notices;
    struct worker *worker; /* NULL until it is needed */
    struct event *review;
    struct u64_map scripts;
    struct u64_map tables; /* by digest */
    struct u64_map waiters;
    TAILQ_HEAD(, script) pending; /* the oldest first */
    size_t pending_count;
    size_t pending_bytes;
    size_t table_bytes;
    size_t warnings;
};

/* A name whose texts may lie in `lines`. */
struct original_name {
    struct runtime_line lines[RUNTIME_MAX_INLINED];
    union frame_name_draft draft;
};

static void end_pending(struct script *script)
{
    if (!script->pending)
        return;
    TAILQ_REMOVE(&script->maps->pending, script, pending->link);

    AUTO_FREE struct pending *pending = TAKE(script->pending);

    fd_close(&pending->found.copy_fd);
    fd_close(&pending->found.map_fd);
    script->maps->pending_count--;
    script->maps->pending_bytes -= pending->script.bytes;
}

static void free_script(struct script *script)
{
    struct shared_table *table = script->table;

    if (script->pending)
        helpers_cancel(script->pending->helpers, script);
    end_pending(script);
    if (table && !--table->users) {
        script->maps->table_bytes -= table->bytes;
        free(u64_map_remove(&script->maps->tables, table->digest));
    }
    free(script);
}

static void free_waiter(struct waiter *waiter)
{
    for (size_t i = 0; i < waiter->name->count; i++) {
        free((char *)waiter->name->lines[i].function);
        free((char *)waiter->name->lines[i].file);
    }
    free(waiter->name);
    free(waiter);
}

static const struct script *script_of(const struct source_maps *maps, const struct frame_line *line)
{
    return line->script_key ? u64_map_get(&maps->scripts, line->script_key) : NULL;
}

static bool must_wait(const struct source_maps *maps, const struct frame_name *name)
{
    for (size_t i = 0; i < name->count; i++) {
        const struct script *script = script_of(maps, &name->lines[i]);

        if (script && script->pending && clock_ns(CLOCK_MONOTONIC) < script->pending->deadline_ns)
            return true;
    }
    return false;
}

/* Lines without a table stay as they are. */
static const struct frame_name *apply_maps(const struct source_maps *maps,
                                           const struct frame_name *name, struct original_name *out)
{
    struct frame_name *result = &out->draft.name;

    *result = *name;
    for (size_t i = 0; i < name->count; i++) {
        const struct frame_line *line = &name->lines[i];
        const struct script *script = script_of(maps, line);
        const struct runtime_line *original = &out->lines[i];

        result->lines[i] =
            (struct frame_line){line->function, line->file, line->start_line, .line = line->line};
        if (script && script->table &&
            original_line(&script->table->table, script->is_assembly, line, &out->lines[i]))
            result->lines[i] = (struct frame_line){original->function, original->file,
                                                   original->start_line, .line = original->line};
    }
    result->digest = frame_name_digest(result);
    return result;
}

static bool keep_waiter(void *value, void *context)
{
    struct waiter *waiter = value;
    struct original_name original;

    if (must_wait(context, waiter->name))
        return true;
    builder_rename_runtime_frame(waiter->builder, waiter->location,
                                 apply_maps(context, waiter->name, &original));
    builder_got_sample(waiter->builder);
    free_waiter(waiter);
    return false;
}

static bool keep_script(void *value, void *context)
{
    struct script *script = value;

    (void)context;
    if (!script->is_forgotten || script->pending)
        return true;
    free_script(script);
    return false;
}

static void on_review(evutil_socket_t fd, short what, void *context)
{
    struct source_maps *maps = context;

    (void)fd, (void)what;
    u64_map_retain(&maps->waiters, keep_waiter, maps);
    if (maps->waiters.len)
        loop_arm(maps->review, REVIEW_PERIOD_NS);
    else
        u64_map_retain(&maps->scripts, keep_script, NULL);
}

static void finish(struct script *script)
{
    end_pending(script);
    if (script->maps->waiters.len || script->is_forgotten)
        loop_arm(script->maps->review, 0);
}

/* Many a published package names a map that it does not ship, which is worth no warning. */
static void give_up(struct script *script, const char *cause)
{
    struct source_maps *maps = script->maps;
    bool warns = script->pending->found.errnum != ENOENT && maps->warnings++ < MAX_WARNINGS;

    notice_masked(maps->notices, warns ? NOTICE_WARNING : NOTICE_DEBUG,
                  "the %s of %.300s is not used: %s", script->is_assembly ? "PDB" : "source map",
                  script->pending->script.path, cause);
    finish(script);
}

/* Returns why it was not taken, or NULL. */
static const char *take_table(struct script *script, struct span block)
{
    struct source_maps *maps = script->maps;
    uint64_t digest = hash_bytes(block.data, block.len);
    struct shared_table *table;

    /* One process must not be able to put its table in the place of another's. */
    while ((table = u64_map_get(&maps->tables, digest)) &&
           (table->bytes != block.len || memcmp(table->block, block.data, block.len) != 0))
        digest++;
    if (!table && maps->table_bytes + block.len > MAX_TABLE_BYTES)
        return "other maps fill the 16 MiB that all may take";
    if (!table) {
        AUTO_FREE struct shared_table *fresh = xcalloc(1, sizeof(*fresh) + block.len);

        memcpy(fresh->block, block.data, block.len);
        if (!source_table_open((struct span){(const uint8_t *)fresh->block, block.len},
                               &fresh->table))
            return WORKER_MALFORMED_REPLY;
        table = TAKE(fresh);
        table->digest = digest;
        table->bytes = block.len;
        maps->table_bytes += block.len;
        u64_map_put(&maps->tables, digest, table);
    }
    table->users++;
    script->table = table;
    return NULL;
}

static void on_table(void *context, const struct worker_result *result)
{
    struct script *script = context;
    const char *cause = result->outcome == WORKER_REPLIED ? NULL : result->cause;

    script->wants_copy = !cause && !result->reply.len;
    if (!cause && result->reply.len)
        cause = take_table(script, result->reply);
    if (cause)
        give_up(script, cause);
    else
        finish(script);
}

static void ask_worker(struct script *script)
{
    struct source_maps *maps = script->maps;
    struct pending *pending = script->pending;
    bool is_inline = !*pending->script.map_path;
    struct source_map_request request = {pending->script.digest, pending->script.width,
                                         .is_inline = is_inline};
    struct pdb_request pdb_request = {.is_embedded = is_inline};

    memcpy(pdb_request.id, pending->script.pdb_id, sizeof(pdb_request.id));
    _Static_assert(sizeof(request.base) == sizeof(pending->script.path), "a path fits");
    memcpy(request.base, is_inline ? pending->script.path : pending->script.map_path,
           sizeof(request.base));
    if (!maps->worker)
        maps->worker = worker_new(maps->loop, WORKER_IDLE_NS);
    pending->deadline_ns = clock_ns(CLOCK_MONOTONIC) + JOB_PATIENCE_NS;
    worker_submit(maps->worker,
                  &(struct worker_request){
                      .job = script->is_assembly ? WORKER_JOB_PDB : WORKER_JOB_SOURCE_MAP,
                      .fds = {pending->found.copy_fd,
                              is_inline ? pending->found.copy_fd : pending->found.map_fd},
                      .fd_count = 2,
                      .input = script->is_assembly ? SPAN_OF(pdb_request) : SPAN_OF(request),
                      .max_reply_bytes = SOURCE_TABLE_MAX_BYTES,
                      .timeout_ns = JOB_TIMEOUT_NS,
                      .done = on_table,
                      .context = script,
                  });
}

static void on_files(void *context, struct errand_message *reply)
{
    struct script *script = context;
    struct found_script *found = &script->pending->found;

    *found = found_script_from_reply(reply);
    switch (found->outcome) {
    case SCRIPT_FOUND:
        ask_worker(script);
        break;
    case SCRIPT_MAP_UNOPENED:
        give_up(script,
                found->errnum == EINVAL ? "it is no regular file" : strerror(found->errnum));
        break;
    case SCRIPT_MAP_FORBIDDEN:
        give_up(script, "to open it as the process's user takes CAP_SETUID and CAP_SETGID");
        break;
    case SCRIPT_MAP_IS_NEWER:
        give_up(script, "it has changed since the process began");
        break;
    case SCRIPT_GONE:
        script->wants_copy = true;
        finish(script);
        break;
    }
}

static bool has_room(const struct source_maps *maps, size_t bytes)
{
    return maps->pending_count < MAX_PENDING_SCRIPTS &&
           maps->pending_bytes + bytes <= MAX_PENDING_BYTES;
}

/* An errand on a mount that hangs never ends, so one that is overdue yields its place. */
static bool make_room(struct source_maps *maps, size_t bytes)
{
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

    for (struct script *next, *script = TAILQ_FIRST(&maps->pending);
         script && !has_room(maps, bytes); script = next) {
        next = TAILQ_NEXT(script, pending->link);
        if (script->pending->found.outcome == SCRIPT_FOUND || now_ns < script->pending->deadline_ns)
            continue;
        helpers_cancel(script->pending->helpers, script);
        script->wants_copy = true;
        give_up(script, "its file system does not answer");
    }
    return has_room(maps, bytes);
}

/* Where too many are under way, the script's next new frame asks again. */
static void fetch(struct script *script, const struct target_memory *memory,
                  const struct runtime_script *found)
{
    struct source_maps *maps = script->maps;
    AUTO_MESSAGE struct errand_message reply = {0};

    if (!make_room(maps, found->bytes))
        return;
    maps->pending_count++;
    maps->pending_bytes += found->bytes;
    script->wants_copy = false;
    script->copies++;
    script->pending = xcalloc(1, sizeof(*script->pending));
    *script->pending =
        (struct pending){*found, memory->helpers, found_script_from_reply(NULL),
                         .deadline_ns = clock_ns(CLOCK_MONOTONIC) + ERRAND_PATIENCE_NS};
    TAILQ_INSERT_TAIL(&maps->pending, script, pending->link);
    if (script_errand_run(memory, found, on_files, script, &reply) != ERRAND_LATE)
        on_files(script, &reply);
}

struct source_maps *source_maps_new(struct event_base *loop, const struct notice_sink *notices)
{
    struct source_maps *maps = xcalloc(1, sizeof(*maps));

    *maps = (struct source_maps){loop, notices, .review = evtimer_new(loop, on_review, maps)};
    TAILQ_INIT(&maps->pending);
    return maps;
}

void source_maps_free(struct source_maps *maps)
{
    if (!maps)
        return;
    worker_free(maps->worker);
    U64_MAP_FOR_EACH(slot, &maps->waiters)
        free_waiter(slot->value);
    U64_MAP_FOR_EACH(slot, &maps->scripts)
        free_script(slot->value);
    u64_map_free(&maps->waiters);
    u64_map_free(&maps->scripts);
    u64_map_free(&maps->tables);
    event_free(maps->review);
    free(maps);
}

void source_maps_note(struct source_maps *maps, uint64_t owner, const struct target_memory *memory,
                      struct runtime_names *names)
{
    for (struct runtime_line *line = names->lines; line < names->lines + names->count; line++) {
        if (!line->script.key)
            continue;
        line->script.key = hash_combine(hash_combine(0, owner), line->script.key);

        struct script *script = u64_map_get(&maps->scripts, line->script.key);

        if (!script && maps->scripts.len < MAX_SCRIPTS) {
            script = xcalloc(1, sizeof(*script));
            *script = (struct script){maps, owner, .is_assembly = line->script.is_assembly,
                                      .wants_copy = true};
            u64_map_put(&maps->scripts, line->script.key, script);
        }
        if (script && script->owner == owner && script->wants_copy && script->copies < MAX_COPIES)
            fetch(script, memory, &line->script);
        /* Frames that will never have a map need not be told apart by their positions. */
        if (!script || script->owner != owner ||
            !(script->table || script->pending || script->wants_copy))
            line->script.key = 0;
    }
}

void source_maps_forget(struct source_maps *maps, uint64_t owner)
{
    U64_MAP_FOR_EACH(slot, &maps->scripts) {
        struct script *script = slot->value;

        if (script->owner != owner)
            continue;
        script->is_forgotten = true;
        loop_arm(maps->review, 0);
    }
}

static void add_waiter(struct source_maps *maps, struct builder *builder, uint32_t location,
                       const struct frame_name *name)
{
    uint64_t key = hash_combine(hash_combine(0, (uintptr_t)builder), location);

    if (u64_map_get(&maps->waiters, key))
        return;

    struct waiter *waiter = xcalloc(1, sizeof(*waiter));

    *waiter = (struct waiter){builder, location,
                              xmemdup(name, sizeof(*name) + name->count * sizeof(*name->lines))};
    for (size_t i = 0; i < name->count; i++) {
        waiter->name->lines[i].function = xstrdup(name->lines[i].function);
        waiter->name->lines[i].file = xstrdup(name->lines[i].file);
    }
    u64_map_put(&maps->waiters, key, waiter);
    builder_expect_sample(builder);
    if (!evtimer_pending(maps->review, NULL))
        loop_arm(maps->review, REVIEW_PERIOD_NS);
}

uint32_t source_maps_add_frame(struct source_maps *maps, struct builder *builder,
                               enum frame_runtime runtime, const struct frame_name *name)
{
    struct original_name original;
    bool has_script = false;

    for (size_t i = 0; name && i < name->count; i++)
        has_script |= name->lines[i].script_key != 0;
    if (!has_script)
        return builder_runtime_frame(builder, runtime, name);
    if (!must_wait(maps, name))
        return builder_runtime_frame(builder, runtime, apply_maps(maps, name, &original));

    uint32_t location = builder_runtime_frame(builder, runtime, name);

    add_waiter(maps, builder, location, name);
    return location;
}
