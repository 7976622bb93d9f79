/* Requests go to the worker one at a time, so that once a file has hung it, the other chunks of
 * that file in the queue cost no more time. */
#include "symbolize/table_reader.h"

#include <event2/event.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/text.h"
#include "symbolize/bad_files.h"
#include "symbolize/table_job.h"
#include "symbolize/worker.h"

#define JOB_TIMEOUT_NS (5 * NS_PER_SECOND)

struct request {
    STAILQ_ENTRY(request) link;
    uint64_t file_id;
    int fd;
    char *path;
    uint32_t chunk;
    void (*done)(void *context, struct unwind_table *table);
    void *context;
};

struct table_reader {
    const struct notice_sink *notices;
    struct worker *worker;
    struct event *turn;
    STAILQ_HEAD(, request) requests;
    struct bad_files bad_files;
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
    AUTO_FREE char *line = xasprintf("cannot read the call frame information of %s: %.300s",
                                     STAILQ_FIRST(&reader->requests)->path, cause);
    AUTO_FREE char *safe_line = text_for_terminal(line);

    notice(reader->notices, level, "%s", safe_line);
}

static void blame_file(struct table_reader *reader, const char *cause)
{
    tell(reader, NOTICE_WARNING, cause);
    bad_files_add(&reader->bad_files, STAILQ_FIRST(&reader->requests)->file_id);
}

static void on_result(void *context, const struct worker_result *result)
{
    struct table_reader *reader = context;
    struct unwind_table *table = NULL;

    if (result->outcome == WORKER_UNAVAILABLE) {
        tell(reader, reader->warned_of_resources ? NOTICE_DEBUG : NOTICE_WARNING, result->cause);
        reader->warned_of_resources = true;
        finish(reader, NULL);
        return;
    }
    if (result->outcome == WORKER_JOB_FAILED) {
        blame_file(reader, result->cause);
    } else {
        table = unwind_table_decode(result->reply);
        if (!table)
            blame_file(reader, "the worker process sent a malformed reply");
    }
    finish(reader, table ? table : unwind_table_uniform(RULE_CORRUPT));
}

static void on_turn(evutil_socket_t fd, short what, void *context)
{
    struct table_reader *reader = context;
    const struct request *request = STAILQ_FIRST(&reader->requests);
    struct worker_request job = {
        .job = WORKER_JOB_UNWIND_TABLE,
        .fds = {request->fd},
        .fd_count = 1,
        .input = {(const uint8_t *)&request->chunk, sizeof(request->chunk)},
        .max_reply_bytes = TABLE_JOB_MAX_REPLY_BYTES,
        .timeout_ns = JOB_TIMEOUT_NS,
        .done = on_result,
        .context = reader,
    };

    (void)fd, (void)what;
    if (bad_files_has(&reader->bad_files, request->file_id))
        finish(reader, unwind_table_uniform(RULE_CORRUPT));
    else if (request->fd < 0)
        finish(reader, unwind_table_uniform(RULE_NONE));
    else
        worker_submit(reader->worker, &job);
}

struct table_reader *table_reader_new(struct event_base *loop, const struct notice_sink *notices)
{
    struct table_reader *reader = xcalloc(1, sizeof(*reader));

    reader->notices = notices;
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
        take_first_request(reader);
    bad_files_free(&reader->bad_files);
    free(reader);
}

void table_reader_read(struct table_reader *reader, const struct symbol_source *source,
                       uint32_t chunk, void (*done)(void *context, struct unwind_table *table),
                       void *context)
{
    struct request *request = xcalloc(1, sizeof(*request));

    *request = (struct request){.file_id = source->file_id,
                                .fd = source->fd,
                                .path = xstrdup(source->path),
                                .chunk = chunk,
                                .done = done,
                                .context = context};
    if (STAILQ_EMPTY(&reader->requests))
        schedule_turn(reader);
    STAILQ_INSERT_TAIL(&reader->requests, request, link);
}
