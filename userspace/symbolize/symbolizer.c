/* Requests are served in order, one to a turn of the loop. Each looks in the cache only when its
 * turn comes, so it gains from those before it, and all requests for a file share one descriptor.
 */
#include "symbolize/symbolizer.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "symbolize/answer_cache.h"
#include "symbolize/companion_server.h"
#include "symbolize/elf_names.h"
#include "symbolize/kallsyms.h"
#include "symbolize/kernel_names.h"
#include "symbolize/named_frames.h"
#include "symbolize/worker.h"

#define CACHE_BUDGET_BYTES (2 * MIB)
#define JOB_TIMEOUT_NS (10 * NS_PER_SECOND)
#define WORKER_IDLE_NS (2 * NS_PER_SECOND)
#define MAX_BAD_FILES 16384
#define MALFORMED_REPLY "the worker process sent a malformed reply"

struct request {
    STAILQ_ENTRY(request) link;
    struct cached_file *file; /* NULL for the kernel */
    char *path;
    int root_fd;
    struct profile *profile;
    VEC(uint32_t) locations;
    bool exhausted; /* the worker has no more to tell it */
    void (*done)(void *context);
    void *context;
};

enum file_fault {
    FILE_DAMAGED, /* it still gives some names */
    FILE_REFUSED, /* it is not tried again */
};

struct symbolizer {
    struct symbolizer_config config;
    struct worker *worker;
    struct event *turn;
    STAILQ_HEAD(, request) requests;
    struct answer_cache cache;
    struct u64_map bad_files[2]; /* sets of file IDs, by file_fault; they outlive the answers */
    struct kernel_names kernel;
    struct u64_list asked; /* what the first request has asked the worker about */
    struct companion_server companions;
    int kallsyms_fd;
    bool warned_of_kernel;
    bool warned_of_resources;
};

static void schedule_turn(struct symbolizer *symbolizer)
{
    evtimer_add(symbolizer->turn, &(struct timeval){0});
}

static void tell(struct symbolizer *symbolizer, enum notice_level level, const char *path,
                 const char *cause)
{
    AUTO_FREE char *line = xasprintf("cannot read the symbols of %s: %.300s", path, cause);
    AUTO_FREE char *safe_line = text_for_terminal(line);

    notice(&symbolizer->config.notices, level, "%s", safe_line);
}

static void warn_once(struct symbolizer *symbolizer, bool *warned, const char *path,
                      const char *cause)
{
    tell(symbolizer, *warned ? NOTICE_DEBUG : NOTICE_WARNING, path, cause);
    *warned = true;
}

static bool has_fault(const struct symbolizer *symbolizer, uint64_t file_id, enum file_fault fault)
{
    return u64_map_get(&symbolizer->bad_files[fault], file_id);
}

static void blame_file(struct symbolizer *symbolizer, const struct request *request,
                       enum file_fault fault, const char *cause)
{
    struct u64_map *set = &symbolizer->bad_files[fault];

    if (!has_fault(symbolizer, request->file->id, FILE_DAMAGED))
        tell(symbolizer, NOTICE_WARNING, request->path, cause);
    if (set->len >= MAX_BAD_FILES) {
        u64_map_free(set);
        *set = (struct u64_map){0};
    }
    u64_map_put(set, request->file->id, set);
}

static uint64_t file_offset_of(const struct profile *profile, uint32_t index)
{
    const struct profile_location *location = &profile->locations.items[index];
    const struct profile_mapping *mapping = &profile->mappings.items[location->mapping];

    return location->address - mapping->start + mapping->file_offset;
}

static void on_elf_result(void *context, const struct worker_result *result)
{
    struct symbolizer *symbolizer = context;
    struct request *request = STAILQ_FIRST(&symbolizer->requests);
    const char *warning;

    if (result->outcome == WORKER_UNAVAILABLE) {
        warn_once(symbolizer, &symbolizer->warned_of_resources, request->path, result->cause);
        request->exhausted = true;
    } else if (result->outcome == WORKER_JOB_FAILED) {
        blame_file(symbolizer, request, FILE_REFUSED, result->cause);
    } else if (!cached_file_absorb(request->file, &symbolizer->asked, result->reply, &warning)) {
        blame_file(symbolizer, request, FILE_REFUSED, MALFORMED_REPLY);
    } else if (warning[0]) {
        blame_file(symbolizer, request, FILE_DAMAGED, warning);
    }
    companion_server_free(&symbolizer->companions);
    VEC_FREE(&symbolizer->asked);
    schedule_turn(symbolizer);
}

static char *find_download(void *context, const char *build_id)
{
    (void)context, (void)build_id;
    return NULL;
}

static void on_stale(void *context, const char *path)
{
    tell(context, NOTICE_WARNING, path, "it is from another build");
}

static int on_question(void *context, struct span question)
{
    return companion_server_answer(&((struct symbolizer *)context)->companions, question);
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
    if (!asked->len)
        return false;
    u64_list_sort_unique(asked);
    asked->len = MIN(asked->len, ELF_NAMES_MAX_OFFSETS);

    struct worker_request job = {
        .job = WORKER_JOB_ELF_NAMES,
        .fds = {request->file->fd},
        .fd_count = 1,
        .input = {(const uint8_t *)asked->items, asked->len * sizeof(uint64_t)},
        .max_reply_bytes = ELF_NAMES_MAX_REPLY_BYTES,
        .timeout_ns = JOB_TIMEOUT_NS,
        .done = on_elf_result,
        .context = symbolizer,
        .answer = on_question,
    };

    symbolizer->companions = (struct companion_server){
        .origin = {&symbolizer->config.debug, request->file->fd, request->root_fd, request->path},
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

        named_frames_apply(answer ? cached_file_frames(file, answer) : (struct span){0},
                           request->path, answer ? answer->address : offset, profile, *location);
        if (build_id)
            profile->mappings.items[profile->locations.items[*location].mapping].build_id =
                build_id;
    }
}

static void warn_of_kernel(struct symbolizer *symbolizer, const char *cause)
{
    warn_once(symbolizer, &symbolizer->warned_of_kernel, symbolizer->config.kallsyms_path, cause);
}

static void on_kernel_result(void *context, const struct worker_result *result)
{
    struct symbolizer *symbolizer = context;

    if (result->outcome != WORKER_REPLIED)
        warn_of_kernel(symbolizer, result->cause);
    else if (!kernel_names_absorb(&symbolizer->kernel, result->reply))
        warn_of_kernel(symbolizer, MALFORMED_REPLY);
    else if (symbolizer->kernel.hidden)
        warn_of_kernel(symbolizer,
                       "the kernel hides its addresses; run `sysctl "
                       "kernel.kptr_restrict=1`, and profile as root or with CAP_SYSLOG");
    fd_close(&symbolizer->kallsyms_fd);
    STAILQ_FIRST(&symbolizer->requests)->exhausted = true;
    schedule_turn(symbolizer);
}

static bool ask_about_kernel(struct symbolizer *symbolizer, const struct request *request)
{
    AUTO_VEC struct u64_list addresses = {0};
    AUTO_BYTES struct bytes input = {0};

    VEC_FOR_EACH(location, &request->locations)
        VEC_PUSH(&addresses, request->profile->locations.items[*location].address);
    u64_list_sort_unique(&addresses);
    if (!kernel_names_prepare(&symbolizer->kernel, symbolizer->config.modules_path, &addresses,
                              &input))
        return false;

    /* The rights of whoever opens the file decide whether it shows addresses. */
    symbolizer->kallsyms_fd = open(symbolizer->config.kallsyms_path, O_RDONLY | O_CLOEXEC);
    if (symbolizer->kallsyms_fd < 0) {
        warn_of_kernel(symbolizer, strerror(errno));
        return false;
    }

    struct worker_request job = {
        .job = WORKER_JOB_KERNEL_NAMES,
        .fds = {symbolizer->kallsyms_fd},
        .fd_count = 1,
        .input = bytes_span(&input),
        .max_reply_bytes = KALLSYMS_MAX_REPLY_BYTES,
        .timeout_ns = JOB_TIMEOUT_NS,
        .done = on_kernel_result,
        .context = symbolizer,
    };

    worker_submit(symbolizer->worker, &job);
    return true;
}

static void drop_first_request(struct symbolizer *symbolizer)
{
    struct request *request = STAILQ_FIRST(&symbolizer->requests);

    STAILQ_REMOVE_HEAD(&symbolizer->requests, link);
    if (request->file)
        answer_cache_release(&symbolizer->cache, request->file);
    VEC_FREE(&request->locations);
    fd_close(&request->root_fd);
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
    if (request->file) {
        if (!request->exhausted && ask_about_file(symbolizer, request))
            return;
        apply_file_names(request);
    } else {
        if (!request->exhausted && ask_about_kernel(symbolizer, request))
            return;
        kernel_names_apply(&symbolizer->kernel, request->profile, request->locations.items,
                           request->locations.len);
    }
    drop_first_request(symbolizer);
    if (!STAILQ_EMPTY(&symbolizer->requests))
        schedule_turn(symbolizer);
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
    symbolizer->worker = worker_new(loop, WORKER_IDLE_NS);
    symbolizer->turn = evtimer_new(loop, on_turn, symbolizer);
    symbolizer->kallsyms_fd = -1;
    STAILQ_INIT(&symbolizer->requests);
    answer_cache_init(&symbolizer->cache, CACHE_BUDGET_BYTES);
    return symbolizer;
}

void symbolizer_free(struct symbolizer *symbolizer)
{
    if (!symbolizer)
        return;
    worker_free(symbolizer->worker);
    event_free(symbolizer->turn);
    while (!STAILQ_EMPTY(&symbolizer->requests))
        drop_first_request(symbolizer);
    answer_cache_free(&symbolizer->cache);
    for (size_t i = 0; i < ARRAY_LEN(symbolizer->bad_files); i++)
        u64_map_free(&symbolizer->bad_files[i]);
    kernel_names_free(&symbolizer->kernel);
    VEC_FREE(&symbolizer->asked);
    fd_close(&symbolizer->kallsyms_fd);
    free(symbolizer);
}

static struct cached_file *hold_file(struct symbolizer *symbolizer,
                                     const struct symbol_source *source)
{
    struct cached_file *file = answer_cache_hold(&symbolizer->cache, source->file_id);

    if (file->fd >= 0 || has_fault(symbolizer, file->id, FILE_REFUSED))
        return file;
    if (source->fd < 0) {
        tell(symbolizer, NOTICE_DEBUG, source->path, "the file could not be opened");
        return file;
    }
    file->fd = fcntl(source->fd, F_DUPFD_CLOEXEC, 0);
    if (file->fd < 0)
        warn_once(symbolizer, &symbolizer->warned_of_resources, source->path,
                  errno == EMFILE ? "too many open files; raise `ulimit -n`" : strerror(errno));
    return file;
}

void symbolizer_name(struct symbolizer *symbolizer, const struct symbol_source *source,
                     struct profile *profile, const uint32_t *locations, size_t count,
                     void (*done)(void *context), void *context)
{
    struct request *request = xcalloc(1, sizeof(*request));

    *request = (struct request){.profile = profile, .done = done, .context = context};
    request->root_fd = source->has_root ? fcntl(source->root_fd, F_DUPFD_CLOEXEC, 0) : AT_FDCWD;
    if (source->kind == SYMBOL_SOURCE_ELF) {
        request->file = hold_file(symbolizer, source);
        request->path = xstrdup(source->path);
    }
    VEC_APPEND(&request->locations, locations, count);
    if (STAILQ_EMPTY(&symbolizer->requests))
        schedule_turn(symbolizer);
    STAILQ_INSERT_TAIL(&symbolizer->requests, request, link);
}
