/* Requests go to the worker one file at a time, so that once a file has hung it, the other chunks
 * of that file in the queue cost no more time. A job takes many chunks, because on a busy host each
 * round trip waits twice for a CPU. */
#include "symbolize/table_reader.h"

#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/cursor.h"
#include "base/file.h"
#include "debuginfo/companion_server.h"
#include "symbolize/table_job.h"
#include "worker/bad_files.h"
#include "worker/worker.h"

#define JOB_TIMEOUT_NS (5 * NS_PER_SECOND)
#define JOB_MAX_CHUNKS 32

struct request {
    STAILQ_ENTRY(request) link;
    uint64_t file_id;
    int fd;
    int root_fd; /* owned; AT_FDCWD for the host */
    struct file_stamp stamp;
    char *path;
    uint32_t chunk;
    struct unwind_table *table; /* that came with an earlier request's */
    void (*done)(void *context, struct unwind_table *table);
    void *context;
};

struct table_reader {
    struct symbolizer_config config;
    struct worker *worker;
    struct event *turn;
    STAILQ_HEAD(request_list, request) requests;
    size_t job_chunks; /* the first so many requests are with the worker */
    struct bad_files bad_files;
    struct bad_files bad_debug_files; /* by the binary that they go with */
    struct companion_server companions;
    bool warned_of_resources;
};

static void schedule_turn(struct table_reader *reader)
{
    evtimer_add(reader->turn, &(struct timeval){0});
}

static struct request take_first_request(struct table_reader *reader)
{
    AUTO_FREE struct request *request = STAILQ_FIRST(&reader->requests);

    STAILQ_REMOVE_HEAD(&reader->requests, link);
    free(TAKE(request->path));
    fd_close(&request->root_fd);
    return *request;
}

/* `reader` may be gone afterwards. */
static void finish(struct table_reader *reader, struct unwind_table *table)
{
    struct request request = take_first_request(reader);

    if (!STAILQ_EMPTY(&reader->requests))
        schedule_turn(reader);
    request.done(request.context, table);
}

static void tell(const struct table_reader *reader, enum notice_level level, const char *cause)
{
    notice_masked(&reader->config.notices, level,
                  "cannot read the call frame information of %s: %.300s",
                  STAILQ_FIRST(&reader->requests)->path, cause);
}

static void blame_file(struct table_reader *reader, const char *cause)
{
    tell(reader, NOTICE_WARNING, cause);
    bad_files_add(&reader->bad_files, STAILQ_FIRST(&reader->requests)->file_id);
}

/* Returns the first request's table, and leaves the others with their requests. */
static struct unwind_table *take_tables(struct table_reader *reader, struct span reply)
{
    struct cursor cursor = cursor_over(reply);
    struct request *request = STAILQ_FIRST(&reader->requests);

    for (size_t i = 0; i < reader->job_chunks; i++, request = STAILQ_NEXT(request, link)) {
        size_t size = cursor_u32(&cursor);

        request->table = unwind_table_decode(cursor_span(&cursor, size));
        if (!request->table)
            break;
        bad_files_acquit(&reader->bad_files, request->file_id, request->chunk);
    }
    return TAKE(STAILQ_FIRST(&reader->requests)->table);
}

static void on_result(void *context, const struct worker_result *result)
{
    struct table_reader *reader = context;
    struct unwind_table *table = NULL;
    bool had_debug_file = reader->companions.last_offered;

    companion_server_free(&reader->companions);
    if (result->outcome == WORKER_JOB_FAILED && had_debug_file) {
        bad_files_add(&reader->bad_debug_files, STAILQ_FIRST(&reader->requests)->file_id);
        schedule_turn(reader);
        return;
    }
    if (result->outcome == WORKER_UNAVAILABLE) {
        tell(reader, reader->warned_of_resources ? NOTICE_DEBUG : NOTICE_WARNING, result->cause);
        reader->warned_of_resources = true;
        finish(reader, NULL);
        return;
    }
    if (result->was_cut_short) {
        const struct request *first = STAILQ_FIRST(&reader->requests);

        tell(reader, NOTICE_WARNING, result->cause);
        bad_files_suspend(&reader->bad_files, first->file_id, first->chunk,
                          clock_ns(CLOCK_MONOTONIC));
        finish(reader, NULL);
        return;
    }
    if (result->outcome == WORKER_JOB_FAILED) {
        blame_file(reader, result->cause);
    } else {
        table = take_tables(reader, result->reply);
        if (!table)
            blame_file(reader, "the worker process sent a malformed reply");
    }
    finish(reader, table ? table : unwind_table_uniform(RULE_CORRUPT));
}

/* Moves requests for the first one's file to the front, and gives their chunks. */
static size_t gather_chunks(struct table_reader *reader, uint32_t chunks[JOB_MAX_CHUNKS])
{
    struct request_list others = STAILQ_HEAD_INITIALIZER(others);
    struct request_list all = STAILQ_HEAD_INITIALIZER(all);
    uint64_t file_id = STAILQ_FIRST(&reader->requests)->file_id;
    size_t count = 0;

    STAILQ_CONCAT(&all, &reader->requests);
    while (!STAILQ_EMPTY(&all) && count < JOB_MAX_CHUNKS) {
        struct request *request = STAILQ_FIRST(&all);
        struct request_list *list = request->file_id == file_id ? &reader->requests : &others;

        STAILQ_REMOVE_HEAD(&all, link);
        STAILQ_INSERT_TAIL(list, request, link);
        if (list != &others)
            chunks[count++] = request->chunk;
    }
    STAILQ_CONCAT(&reader->requests, &others);
    STAILQ_CONCAT(&reader->requests, &all);
    return count;
}

/* Samples wait for a table, and tracing can stand in for a debug file. So none is waited for. */
static int on_question(void *context, struct span question)
{
    struct table_reader *reader = context;

    if (bad_files_has(&reader->bad_debug_files, STAILQ_FIRST(&reader->requests)->file_id))
        return -1;

    int fd = companion_server_answer(&reader->companions, question);

    if (fd != WORKER_ANSWER_LATER)
        return fd;
    helpers_cancel(reader->config.helpers, &reader->companions);
    return -1;
}

static void submit_job(struct table_reader *reader)
{
    uint32_t chunks[JOB_MAX_CHUNKS];

    reader->job_chunks = gather_chunks(reader, chunks);

    struct worker_request job = {
        .job = WORKER_JOB_UNWIND_TABLE,
        .fds = {STAILQ_FIRST(&reader->requests)->fd},
        .fd_count = 1,
        .stamp = STAILQ_FIRST(&reader->requests)->stamp,
        .input = {(const uint8_t *)chunks, reader->job_chunks * sizeof(*chunks)},
        .max_reply_bytes = reader->job_chunks * TABLE_JOB_MAX_BYTES_A_CHUNK,
        .timeout_ns = JOB_TIMEOUT_NS,
        .done = on_result,
        .context = reader,
        .answer = on_question,
    };
    const struct request *first = STAILQ_FIRST(&reader->requests);

    reader->companions = (struct companion_server){
        .origin = {&reader->config.debug, first->fd, first->root_fd, first->path},
        .helpers = reader->config.helpers,
        .worker = reader->worker,
    };
    worker_submit(reader->worker, &job);
}

static void on_turn(evutil_socket_t fd, short what, void *context)
{
    struct table_reader *reader = context;
    struct request *request = STAILQ_FIRST(&reader->requests);

    (void)fd, (void)what;
    bad_files_review(&reader->bad_files, request->file_id, clock_ns(CLOCK_MONOTONIC));
    if (request->table)
        finish(reader, TAKE(request->table));
    else if (bad_files_has_for_good(&reader->bad_files, request->file_id))
        finish(reader, unwind_table_uniform(RULE_CORRUPT));
    else if (bad_files_has(&reader->bad_files, request->file_id))
        finish(reader, NULL);
    else if (request->fd < 0)
        finish(reader, unwind_table_uniform(RULE_UNREAD));
    else
        submit_job(reader);
}

struct table_reader *table_reader_new(struct event_base *loop,
                                      const struct symbolizer_config *config)
{
    struct table_reader *reader = xcalloc(1, sizeof(*reader));

    reader->config = *config;
    reader->worker = worker_new(loop, WORKER_CONTINUOUS_IDLE_NS);
    reader->turn = evtimer_new(loop, on_turn, reader);
    STAILQ_INIT(&reader->requests);
    return reader;
}

void table_reader_free(struct table_reader *reader)
{
    if (!reader)
        return;
    worker_free(reader->worker);
    event_free(reader->turn);
    while (!STAILQ_EMPTY(&reader->requests))
        free(take_first_request(reader).table);
    companion_server_free(&reader->companions);
    bad_files_free(&reader->bad_files);
    bad_files_free(&reader->bad_debug_files);
    free(reader);
}

void table_reader_read(struct table_reader *reader, const struct symbol_source *source,
                       uint32_t chunk, void (*done)(void *context, struct unwind_table *table),
                       void *context)
{
    struct request *request = xcalloc(1, sizeof(*request));

    *request = (struct request){
        .file_id = source->file_id,
        .fd = source->fd,
        .root_fd = source->has_root ? fcntl(source->root_fd, F_DUPFD_CLOEXEC, 0) : AT_FDCWD,
        .stamp = source->stamp,
        .path = xstrdup(source->path),
        .chunk = chunk,
        .done = done,
        .context = context};
    if (STAILQ_EMPTY(&reader->requests))
        schedule_turn(reader);
    STAILQ_INSERT_TAIL(&reader->requests, request, link);
}
