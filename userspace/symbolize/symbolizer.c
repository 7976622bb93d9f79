/* Requests are served in order, one to a turn of the loop. Each looks in the cache only when its
 * turn comes, so it gains from those before it, and all requests for a file share one descriptor.
 * One that waits for a download steps out of the queue meanwhile. */
#include "symbolize/symbolizer.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "debuginfo/binary_search.h"
#include "debuginfo/companion_server.h"
#include "symbolize/answer_cache.h"
#include "symbolize/elf_names.h"
#include "symbolize/identify_job.h"
#include "symbolize/kernel/kernel_namer.h"
#include "symbolize/named_frames.h"
#include "worker/bad_files.h"
#include "worker/worker.h"

#define CACHE_BUDGET_BYTES (2 * MIB)
#define JOB_TIMEOUT_NS (30 * NS_PER_SECOND)

/* From when a request is made. Those at the end of a run are made together, so they share it. */
#define DOWNLOAD_WAIT_NS (10 * NS_PER_SECOND)
#define DOWNLOAD_WAIT_BY_BUILD_ID_NS (60 * NS_PER_SECOND)

struct request {
    STAILQ_ENTRY(request) link;
    struct cached_file *file;
    char *path;
    int root_fd;             /* owned; AT_FDCWD for the host */
    struct profile *profile; /* NULL for a prefetch */
    VEC(uint32_t) locations;
    uint64_t made_ns;
    bool is_by_build_id;
    struct binary_search *search; /* while its binary is being looked for */
    bool exhausted;               /* the worker has no more to tell it */

    /* A debug file that was in use when a job failed. It is to blame if the job works without. */
    char *suspect;
    char *suspect_cause;

    bool *found;
    void (*done)(void *context);
    void *context;
};

enum file_fault {
    FILE_DAMAGED,           /* it still gives some names */
    FILE_REFUSED,           /* it is not tried */
    FILE_HAS_BAD_COMPANION, /* it is read alone */
    FILE_STALE,             /* of a debug file, by the hash of its path */
    FILE_FAULT_COUNT,
};

struct symbolizer {
    struct symbolizer_config config;
    struct worker *worker;
    struct kernel_namer *kernel;
    struct downloads *downloads;
    struct event *turn;
    struct event *wake_up;
    uint64_t wake_up_ns;
    STAILQ_HEAD(, request) requests, waiting;
    struct answer_cache cache;
    struct bad_files bad_files[FILE_FAULT_COUNT]; /* they outlive the answers */
    struct u64_list asked; /* what the first request has asked the worker about */
    struct companion_server companions;
    bool warned_of_resources;
};

static void schedule_turn(struct symbolizer *symbolizer)
{
    evtimer_add(symbolizer->turn, &(struct timeval){0});
}

static void tell(struct symbolizer *symbolizer, enum notice_level level, const char *path,
                 const char *cause)
{
    notice_masked(&symbolizer->config.notices, level, "cannot read the symbols of %s: %.300s", path,
                  cause);
}

static void warn_of_resources(struct symbolizer *symbolizer, const char *path, const char *cause)
{
    tell(symbolizer, symbolizer->warned_of_resources ? NOTICE_DEBUG : NOTICE_WARNING, path, cause);
    symbolizer->warned_of_resources = true;
}

static bool has_fault(const struct symbolizer *symbolizer, uint64_t file_id, enum file_fault fault)
{
    return bad_files_has(&symbolizer->bad_files[fault], file_id);
}

static void add_fault(struct symbolizer *symbolizer, uint64_t file_id, enum file_fault fault)
{
    bad_files_add(&symbolizer->bad_files[fault], file_id);
}

static void warn_of_file(struct symbolizer *symbolizer, const struct request *request,
                         const char *cause)
{
    if (!has_fault(symbolizer, request->file->id, FILE_DAMAGED))
        tell(symbolizer, NOTICE_WARNING, request->path, cause);
}

static uint64_t file_offset_of(const struct profile *profile, uint32_t index)
{
    const struct profile_location *location = &profile->locations.items[index];
    const struct profile_mapping *mapping = &profile->mappings.items[location->mapping];

    return location->address - mapping->start + mapping->file_offset;
}

/* A prefetch names nothing, so it can work on a file whose names hang the worker. */
static uint64_t task_of(const struct request *request)
{
    return !request->profile;
}

static void take_failure(struct symbolizer *symbolizer, struct request *request, const char *cause,
                         bool was_cut_short)
{
    const struct companion_server *companions = &symbolizer->companions;
    const char *companion =
        companions->awaited_path ? companions->awaited_path : companions->last_offered;
    enum file_fault fault = companion ? FILE_HAS_BAD_COMPANION : FILE_REFUSED;

    if (was_cut_short)
        bad_files_suspend(&symbolizer->bad_files[fault], request->file->id, task_of(request),
                          clock_ns(CLOCK_MONOTONIC));
    else
        add_fault(symbolizer, request->file->id, fault);
    if (fault == FILE_REFUSED) {
        warn_of_file(symbolizer, request, cause);
        return;
    }
    request->suspect = xstrdup(companion);
    request->suspect_cause = xstrdup(cause);
}

static void on_elf_result(void *context, const struct worker_result *result)
{
    struct symbolizer *symbolizer = context;
    struct request *request = STAILQ_FIRST(&symbolizer->requests);
    AUTO_FREE char *suspect = TAKE(request->suspect);
    AUTO_FREE char *suspect_cause = TAKE(request->suspect_cause);
    const char *warning;

    request->exhausted = !request->profile;
    if (result->outcome == WORKER_REPLIED) {
        bad_files_acquit(&symbolizer->bad_files[FILE_REFUSED], request->file->id, task_of(request));
        bad_files_acquit(&symbolizer->bad_files[FILE_HAS_BAD_COMPANION], request->file->id,
                         task_of(request));
    }
    if (result->outcome == WORKER_UNAVAILABLE) {
        warn_of_resources(symbolizer, request->path, result->cause);
        request->exhausted = true;
    } else if (result->outcome == WORKER_JOB_FAILED) {
        take_failure(symbolizer, request, result->cause, result->was_cut_short);
        request->exhausted = false;
    } else if (!cached_file_absorb(request->file, &symbolizer->asked, result->reply, &warning)) {
        take_failure(symbolizer, request, WORKER_MALFORMED_REPLY, false);
    } else if (suspect) {
        tell(symbolizer, NOTICE_WARNING, suspect, suspect_cause);
    } else if (warning[0]) {
        warn_of_file(symbolizer, request, warning);
        add_fault(symbolizer, request->file->id, FILE_DAMAGED);
    }
    companion_server_free(&symbolizer->companions);
    VEC_FREE(&symbolizer->asked);
    schedule_turn(symbolizer);
}

static char *find_download(void *context, const char *build_id)
{
    struct symbolizer *symbolizer = context;

    return downloads_find(symbolizer->downloads, build_id, DOWNLOAD_DEBUG_FILE,
                          &STAILQ_FIRST(&symbolizer->requests)->file->awaited_download);
}

static void on_stale(void *context, const char *path)
{
    struct symbolizer *symbolizer = context;
    uint64_t key = hash_bytes(path, strlen(path));

    if (has_fault(symbolizer, key, FILE_STALE))
        return;
    add_fault(symbolizer, key, FILE_STALE);

    notice_masked(&symbolizer->config.notices, NOTICE_WARNING,
                  "ignoring %s: it does not match this build of %s", path,
                  STAILQ_FIRST(&symbolizer->requests)->path);
}

static int on_question(void *context, struct span question)
{
    struct symbolizer *symbolizer = context;
    const struct request *request = STAILQ_FIRST(&symbolizer->requests);

    if (has_fault(symbolizer, request->file->id, FILE_HAS_BAD_COMPANION))
        return -1;
    return companion_server_answer(&symbolizer->companions, question);
}

/* Returns false where there is nothing to ask. */
static bool ask_about_file(struct symbolizer *symbolizer, const struct request *request)
{
    struct u64_list *asked = &symbolizer->asked;

    if (request->file->fd < 0 || has_fault(symbolizer, request->file->id, FILE_REFUSED))
        return false;
    VEC_FOR_EACH(location, &request->locations) {
        uint64_t offset = file_offset_of(request->profile, *location);

        if (!cached_file_find(request->file, offset))
            VEC_PUSH(asked, offset);
    }
    if (!request->profile && !request->file->answers.len)
        VEC_PUSH(asked, 0); /* any offset makes the job ask for the debug file */
    if (!asked->len)
        return false;
    u64_list_sort_unique(asked);
    asked->len = MIN(asked->len, ELF_NAMES_MAX_OFFSETS);

    struct worker_request job = {
        .job = symbolizer->config.skips_dwarf ? WORKER_JOB_ELF_SYMBOLS : WORKER_JOB_ELF_NAMES,
        .fds = {request->file->fd},
        .fd_count = 1,
        .stamp = request->file->stamp,
        .input = {(const uint8_t *)asked->items, asked->len * sizeof(uint64_t)},
        .max_reply_bytes = ELF_NAMES_MAX_REPLY_BYTES,
        .timeout_ns = JOB_TIMEOUT_NS,
        .done = on_elf_result,
        .context = symbolizer,
        .answer = on_question,
    };

    symbolizer->companions = (struct companion_server){
        .origin = {&symbolizer->config.debug, request->file->fd, request->root_fd, request->path},
        .helpers = symbolizer->config.helpers,
        .worker = symbolizer->worker,
        .find_download = find_download,
        .on_stale = on_stale,
        .context = symbolizer,
    };
    worker_submit(symbolizer->worker, &job);
    return true;
}

static void apply_file_names(const struct request *request)
{
    const struct cached_file *file = request->file;
    struct profile *profile = request->profile;
    uint32_t build_id = file->build_id ? profile_add_string(profile, file->build_id) : 0;

    VEC_FOR_EACH(location, &request->locations) {
        uint64_t offset = file_offset_of(profile, *location);
        const struct answer *answer = cached_file_find(file, offset);
        struct span frames = answer ? cached_file_frames(file, answer) : (struct span){0};
        bool has_frames = frames.len && frames.data[0];

        if (has_frames || !request->is_by_build_id ||
            !profile->locations.items[*location].line_count)
            named_frames_apply(frames, request->path, answer ? answer->address : offset, profile,
                               *location);
        if (build_id)
            profile->mappings.items[profile->locations.items[*location].mapping].build_id =
                build_id;
    }
}

static void on_identity(void *context, const struct worker_result *result)
{
    struct symbolizer *symbolizer = context;
    struct request *request = STAILQ_FIRST(&symbolizer->requests);
    const char *path = request->search->candidate_path;

    schedule_turn(symbolizer);
    if (result->outcome != WORKER_REPLIED) {
        tell(symbolizer, NOTICE_WARNING, path, result->cause);
        return;
    }
    request->file->fd = binary_search_accept(request->search, result->reply);
    if (request->file->fd < 0 && path != request->path) /* another machine's is no surprise */
        on_stale(symbolizer, path);
}

static void on_wake_up(evutil_socket_t fd, short what, void *context)
{
    struct symbolizer *symbolizer = context;

    (void)fd, (void)what;
    evtimer_del(symbolizer->wake_up);
    if (STAILQ_EMPTY(&symbolizer->requests) && !STAILQ_EMPTY(&symbolizer->waiting))
        schedule_turn(symbolizer);
    STAILQ_CONCAT(&symbolizer->requests, &symbolizer->waiting);
}

static void on_download_end(void *context)
{
    on_wake_up(-1, 0, context);
}

static void take_first_request(struct symbolizer *symbolizer)
{
    STAILQ_REMOVE_HEAD(&symbolizer->requests, link);
    if (!STAILQ_EMPTY(&symbolizer->requests))
        schedule_turn(symbolizer);
}

/* Returns false where the download has ended, or the request has waited long enough. */
static bool wait_for(struct symbolizer *symbolizer, struct request *request, uint64_t ticket)
{
    uint64_t patience_ns =
        request->is_by_build_id ? DOWNLOAD_WAIT_BY_BUILD_ID_NS : DOWNLOAD_WAIT_NS;
    uint64_t deadline_ns = request->made_ns + patience_ns;
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

    if (now_ns >= deadline_ns)
        downloads_stop_waiting(symbolizer->downloads, ticket, patience_ns);
    if (downloads_state(symbolizer->downloads, ticket) != DOWNLOAD_RUNNING)
        return false;
    if (STAILQ_EMPTY(&symbolizer->waiting) || deadline_ns < symbolizer->wake_up_ns) {
        struct timeval delay = timeval_from_ns(deadline_ns - now_ns);

        symbolizer->wake_up_ns = deadline_ns;
        evtimer_add(symbolizer->wake_up, &delay);
    }
    take_first_request(symbolizer);
    STAILQ_INSERT_TAIL(&symbolizer->waiting, request, link);
    return true;
}

/* Returns false where the search is over. */
static bool search_for_binary(struct symbolizer *symbolizer, struct request *request)
{
    struct binary_search *search = request->search;

    if (request->file->fd >= 0)
        return false;
    while (!binary_search_next(search, symbolizer->downloads)) {
        if (!search->awaited_download)
            return false;
        if (wait_for(symbolizer, request, search->awaited_download))
            return true;
    }

    struct worker_request job = {
        .job = WORKER_JOB_IDENTIFY,
        .fds = {search->candidate_fd},
        .fd_count = 1,
        .max_reply_bytes = IDENTIFY_MAX_REPLY_BYTES,
        .timeout_ns = JOB_TIMEOUT_NS,
        .done = on_identity,
        .context = symbolizer,
    };

    worker_submit(symbolizer->worker, &job);
    return true;
}

/* Returns false where the answers are as good as they will get. */
static bool improve_answers(struct symbolizer *symbolizer, struct request *request)
{
    struct cached_file *file = request->file;

    if (request->search && search_for_binary(symbolizer, request))
        return true;
    binary_search_free(TAKE(request->search));
    if (request->exhausted || file->fd < 0)
        return false;
    if (downloads_state(symbolizer->downloads, file->awaited_download) == DOWNLOAD_ARRIVED) {
        file->awaited_download = 0;
        cached_file_forget_answers(file);
    }
    return ask_about_file(symbolizer, request) ||
           (request->profile && wait_for(symbolizer, request, file->awaited_download));
}

static void request_free(struct symbolizer *symbolizer, struct request *request)
{
    answer_cache_release(&symbolizer->cache, request->file);
    binary_search_free(request->search);
    VEC_FREE(&request->locations);
    fd_close(&request->root_fd);
    free(request->suspect);
    free(request->suspect_cause);
    free(request->path);
    free(request);
}

static void on_turn(evutil_socket_t fd, short what, void *context)
{
    struct symbolizer *symbolizer = context;
    struct request *request = STAILQ_FIRST(&symbolizer->requests);
    void (*done)(void *) = request->done;
    void *done_context = request->context;

    (void)fd, (void)what;
    if (improve_answers(symbolizer, request))
        return;

    bool found = request->file->answers.len;

    if (request->found)
        *request->found = found;
    if (request->profile && (found || !request->is_by_build_id))
        apply_file_names(request);
    take_first_request(symbolizer);
    request_free(symbolizer, request);
    if (done)
        done(done_context); /* last, since it may free the symbolizer */
}

struct symbolizer *symbolizer_new(struct event_base *loop, const struct symbolizer_config *config)
{
    struct symbolizer *symbolizer = xcalloc(1, sizeof(*symbolizer));

    symbolizer->config = *config;
    if (!config->kallsyms_path)
        symbolizer->config.kallsyms_path = "/proc/kallsyms";
    if (!config->modules_path)
        symbolizer->config.modules_path = "/proc/modules";
    symbolizer->worker =
        worker_new(loop, config->is_continuous ? WORKER_CONTINUOUS_IDLE_NS : WORKER_IDLE_NS);
    symbolizer->turn = evtimer_new(loop, on_turn, symbolizer);
    symbolizer->wake_up = evtimer_new(loop, on_wake_up, symbolizer);
    symbolizer->kernel = kernel_namer_new(loop, &symbolizer->config);
    symbolizer->downloads = downloads_new(loop, config->debug.debuginfod_urls,
                                          &symbolizer->config.notices, on_download_end, symbolizer);
    STAILQ_INIT(&symbolizer->waiting);
    STAILQ_INIT(&symbolizer->requests);
    answer_cache_init(&symbolizer->cache, CACHE_BUDGET_BYTES);
    return symbolizer;
}

void symbolizer_free(struct symbolizer *symbolizer)
{
    if (!symbolizer)
        return;
    worker_free(symbolizer->worker);
    kernel_namer_free(symbolizer->kernel);
    downloads_free(symbolizer->downloads);
    event_free(symbolizer->turn);
    event_free(symbolizer->wake_up);
    STAILQ_CONCAT(&symbolizer->requests, &symbolizer->waiting);
    while (!STAILQ_EMPTY(&symbolizer->requests)) {
        struct request *request = STAILQ_FIRST(&symbolizer->requests);

        STAILQ_REMOVE_HEAD(&symbolizer->requests, link);
        request_free(symbolizer, request);
    }
    answer_cache_free(&symbolizer->cache);
    for (size_t i = 0; i < ARRAY_LEN(symbolizer->bad_files); i++)
        bad_files_free(&symbolizer->bad_files[i]);
    VEC_FREE(&symbolizer->asked);
    companion_server_free(&symbolizer->companions);
    free(symbolizer);
}

static struct cached_file *hold_file(struct symbolizer *symbolizer,
                                     const struct symbol_source *source)
{
    struct cached_file *file = answer_cache_hold(&symbolizer->cache, source->file_id);
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

    bad_files_review(&symbolizer->bad_files[FILE_REFUSED], file->id, now_ns);
    if (bad_files_review(&symbolizer->bad_files[FILE_HAS_BAD_COMPANION], file->id, now_ns))
        cached_file_forget_answers(file);
    if (file->fd >= 0 || source->build_id || has_fault(symbolizer, file->id, FILE_REFUSED))
        return file;
    if (source->fd < 0) {
        tell(symbolizer, NOTICE_DEBUG, source->path, "the file could not be opened");
        return file;
    }
    file->stamp = source->stamp;
    file->fd = fcntl(source->fd, F_DUPFD_CLOEXEC, 0);
    if (file->fd < 0)
        warn_of_resources(symbolizer, source->path,
                          errno == EMFILE ? "too many open files; raise `ulimit -n`"
                                          : strerror(errno));
    return file;
}

static struct request *add_request(struct symbolizer *symbolizer,
                                   const struct symbol_source *source)
{
    struct request *request = xcalloc(1, sizeof(*request));

    *request = (struct request){
        .file = hold_file(symbolizer, source),
        .path = xstrdup(source->path ? source->path : ""),
        .root_fd = source->has_root ? fcntl(source->root_fd, F_DUPFD_CLOEXEC, 0) : AT_FDCWD,
        .made_ns = clock_ns(CLOCK_MONOTONIC),
        .is_by_build_id = source->build_id,
    };
    if (source->build_id && source->kind == SYMBOL_SOURCE_ELF) {
        struct debug_origin origin = {&symbolizer->config.debug, source->fd, request->root_fd,
                                      request->path};

        request->search = binary_search_new(&origin, source->build_id);
    }
    if (STAILQ_EMPTY(&symbolizer->requests))
        schedule_turn(symbolizer);
    STAILQ_INSERT_TAIL(&symbolizer->requests, request, link);
    return request;
}

void symbolizer_name(struct symbolizer *symbolizer, const struct symbol_source *source,
                     struct profile *profile, const uint32_t *locations, size_t count,
                     void (*done)(void *context), void *context)
{
    if (source->kind == SYMBOL_SOURCE_KERNEL && !source->build_id) {
        if (source->found)
            *source->found = true;
        kernel_namer_name(symbolizer->kernel, profile, locations, count, done, context);
        return;
    }

    struct request *request = add_request(symbolizer, source);

    request->profile = profile;
    request->found = source->found;
    request->done = done;
    request->context = context;
    VEC_APPEND(&request->locations, locations, count);
}

void symbolizer_prefetch(struct symbolizer *symbolizer, const struct symbol_source *source)
{
    if (source->kind == SYMBOL_SOURCE_ELF && downloads_are_enabled(symbolizer->downloads))
        add_request(symbolizer, source);
}

void symbolizer_forget(struct symbolizer *symbolizer, uint64_t file_id)
{
    answer_cache_forget(&symbolizer->cache, file_id);
}
