#include "symbolize/kernel/kernel_namer.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/file.h"
#include "symbolize/kernel/kallsyms.h"
#include "symbolize/kernel/kallsyms_snapshot.h"
#include "symbolize/kernel/kernel_names.h"
#include "worker/worker.h"

#define JOB_TIMEOUT_NS (10 * NS_PER_SECOND)

struct request {
    STAILQ_ENTRY(request) link;
    struct profile *profile;
    VEC(uint32_t) locations;
    bool has_asked;
    void (*done)(void *context);
    void *context;
};

struct kernel_namer {
    const struct symbolizer_config *config;
    struct worker *worker;
    struct event *turn;
    STAILQ_HEAD(, request) requests;
    struct kernel_names names;
    struct kallsyms_snapshot snapshot;
    int kallsyms_fd;
    bool has_warned;
};

static void schedule_turn(struct kernel_namer *namer)
{
    evtimer_add(namer->turn, &(struct timeval){0});
}

static void warn(struct kernel_namer *namer, const char *cause)
{
    notice(&namer->config->notices, namer->has_warned ? NOTICE_DEBUG : NOTICE_WARNING,
           "cannot read the symbols of %s: %.300s", namer->config->kallsyms_path, cause);
    namer->has_warned = true;
}

static void absorb(struct kernel_namer *namer, struct span reply)
{
    if (!kernel_names_absorb(&namer->names, reply))
        warn(namer, WORKER_MALFORMED_REPLY);
    else if (namer->names.hidden)
        warn(namer, "the kernel hides its addresses; run `sysctl "
                    "kernel.kptr_restrict=1`, and profile as root or with CAP_SYSLOG");
}

static void on_result(void *context, const struct worker_result *result)
{
    struct kernel_namer *namer = context;

    if (result->outcome == WORKER_REPLIED)
        absorb(namer, result->reply);
    else
        warn(namer, result->cause);
    fd_close(&namer->kallsyms_fd);
    schedule_turn(namer);
}

static void look_up_in_snapshot(struct kernel_namer *namer, struct span input)
{
    AUTO_BYTES struct bytes reply = {0};
    AUTO_ERROR struct error *error =
        kallsyms_snapshot_look_up(&namer->snapshot, namer->config->kallsyms_path, input, &reply);

    if (error)
        warn(namer, error->message);
    else
        absorb(namer, bytes_span(&reply));
}

/* Returns false where there is nothing to ask. */
static bool ask(struct kernel_namer *namer, struct request *request)
{
    AUTO_VEC struct u64_list addresses = {0};
    AUTO_BYTES struct bytes input = {0};

    request->has_asked = true;
    VEC_FOR_EACH(location, &request->locations)
        VEC_PUSH(&addresses, request->profile->locations.items[*location].address);
    u64_list_sort_unique(&addresses);
    if (!kernel_names_prepare(&namer->names, namer->config->modules_path, &addresses, &input))
        return false;

    if (namer->config->is_continuous) {
        look_up_in_snapshot(namer, bytes_span(&input));
        return false;
    }

    /* The rights of whoever opens the file decide whether it shows addresses. */
    namer->kallsyms_fd = open(namer->config->kallsyms_path, O_RDONLY | O_CLOEXEC);
    if (namer->kallsyms_fd < 0) {
        warn(namer, strerror(errno));
        return false;
    }

    struct worker_request job = {
        .job = WORKER_JOB_KERNEL_NAMES,
        .fds = {namer->kallsyms_fd},
        .fd_count = 1,
        .input = bytes_span(&input),
        .max_reply_bytes = KALLSYMS_MAX_REPLY_BYTES,
        .timeout_ns = JOB_TIMEOUT_NS,
        .done = on_result,
        .context = namer,
    };

    worker_submit(namer->worker, &job);
    return true;
}

static void drop_first_request(struct kernel_namer *namer)
{
    struct request *request = STAILQ_FIRST(&namer->requests);

    STAILQ_REMOVE_HEAD(&namer->requests, link);
    VEC_FREE(&request->locations);
    free(request);
}

static void on_turn(evutil_socket_t fd, short what, void *context)
{
    struct kernel_namer *namer = context;
    struct request *request = STAILQ_FIRST(&namer->requests);
    void (*done)(void *) = request->done;
    void *done_context = request->context;

    (void)fd, (void)what;
    if (!request->has_asked && ask(namer, request))
        return;
    kernel_names_apply(&namer->names, request->profile, request->locations.items,
                       request->locations.len);
    drop_first_request(namer);
    if (!STAILQ_EMPTY(&namer->requests))
        schedule_turn(namer);
    done(done_context); /* last, since it may free the namer */
}

struct kernel_namer *kernel_namer_new(struct event_base *loop,
                                      const struct symbolizer_config *config)
{
    struct kernel_namer *namer = xcalloc(1, sizeof(*namer));

    namer->config = config;
    namer->worker = worker_new(loop, WORKER_IDLE_NS);
    namer->turn = evtimer_new(loop, on_turn, namer);
    namer->kallsyms_fd = -1;
    STAILQ_INIT(&namer->requests);
    return namer;
}

void kernel_namer_free(struct kernel_namer *namer)
{
    worker_free(namer->worker);
    event_free(namer->turn);
    while (!STAILQ_EMPTY(&namer->requests))
        drop_first_request(namer);
    kernel_names_free(&namer->names);
    kallsyms_snapshot_free(&namer->snapshot);
    fd_close(&namer->kallsyms_fd);
    free(namer);
}

void kernel_namer_name(struct kernel_namer *namer, struct profile *profile,
                       const uint32_t *locations, size_t count, void (*done)(void *context),
                       void *context)
{
    struct request *request = xcalloc(1, sizeof(*request));

    *request = (struct request){.profile = profile, .done = done, .context = context};
    VEC_APPEND(&request->locations, locations, count);
    if (STAILQ_EMPTY(&namer->requests))
        schedule_turn(namer);
    STAILQ_INSERT_TAIL(&namer->requests, request, link);
}
