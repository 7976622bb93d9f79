#include "symbolize/code/probe_functions.h"

#include <errno.h>
#include <fcntl.h>

#include "base/file.h"
#include "base/loop.h"
#include "debuginfo/companion_server.h"
#include "symbolize/kernel/kallsyms.h"
#include "worker/worker.h"

#define JOB_TIMEOUT_NS (60 * NS_PER_SECOND)

struct reader {
    const struct notice_sink *notices;
    struct event_base *loop;
    struct worker *worker;
    struct companion_server companions;
    struct function_list *list;
    struct error *failure;
    bool is_done;
};

static void reader_free(struct reader *reader)
{
    worker_free(reader->worker);
    loop_release(&reader->loop);
    companion_server_free(&reader->companions);
    error_free(reader->failure);
}

static void on_result(void *context, const struct worker_result *result)
{
    struct reader *reader = context;

    reader->is_done = true;
    if (result->outcome != WORKER_REPLIED) {
        reader->failure = error_new("%s", result->cause);
        return;
    }
    VEC_APPEND(&reader->list->reply, result->reply.data, result->reply.len);
    if (!function_list_parse(reader->list))
        reader->failure = error_new(WORKER_MALFORMED_REPLY);
}

static int on_question(void *context, struct span question)
{
    struct reader *reader = context;

    return companion_server_answer(&reader->companions, question);
}

static char *find_no_download(void *context, const char *build_id)
{
    (void)context, (void)build_id;
    return NULL;
}

static void on_stale(void *context, const char *path)
{
    const struct reader *reader = context;

    notice(reader->notices, NOTICE_WARNING, "%s belongs to another build, and is not used", path);
}

struct error *probe_functions_read(const struct function_source *source,
                                   enum function_filter filter, const char *text,
                                   struct function_list *out)
{
    const struct named_file *file = source->file;
    AUTO_FD int kallsyms = file ? -1 : open(KALLSYMS_PATH, O_RDONLY | O_CLOEXEC);
    AUTO(reader_free) struct reader reader = {.notices = source->notices, .list = out};
    AUTO_BYTES struct bytes input = {0};

    if (!file && kallsyms < 0)
        return error_errno(errno, KALLSYMS_PATH);
    if (file)
        reader.companions = (struct companion_server){
            .origin = {source->debug, file->fd, file->root_fd, file->path},
            .find_download = find_no_download,
            .on_stale = on_stale,
            .context = &reader,
        };
    wire_put_u32(&input, filter);
    wire_put_string(&input, text);
    TRY(loop_new(&reader.loop));
    reader.worker = worker_new(reader.loop, WORKER_IDLE_NS);
    worker_submit(reader.worker,
                  &(struct worker_request){
                      .job = file ? WORKER_JOB_FUNCTIONS : WORKER_JOB_KERNEL_FUNCTIONS,
                      .fds = {file ? file->fd : kallsyms},
                      .fd_count = 1,
                      .input = bytes_span(&input),
                      .max_reply_bytes = WIRE_MAX_BYTES,
                      .timeout_ns = JOB_TIMEOUT_NS,
                      .done = on_result,
                      .context = &reader,
                      .answer = file ? on_question : NULL,
                  });
    while (!reader.is_done) {
        if (event_base_loop(reader.loop, EVLOOP_ONCE))
            return error_new("the event loop failed");
    }
    TRY_CONTEXT(TAKE(reader.failure), "%s", file ? file->path : KALLSYMS_PATH);
    return NULL;
}

char *probe_function_title(const struct listed_function *function)
{
    bool is_old = function->flags & FUNCTION_IS_OLD_VERSION;

    return xasprintf("%s%s%s", function->signature, is_old ? "@" : "",
                     is_old ? function->version : "");
}
