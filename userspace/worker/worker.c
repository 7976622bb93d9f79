#include "worker/worker.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "worker/worker_process.h"

#define REAP_PERIOD_NS (20 * NS_PER_MS)
#define FIRST_RETRY_PAUSE_NS (10 * NS_PER_SECOND)
#define MAX_RETRY_PAUSE_NS (3600 * NS_PER_SECOND)
#define CAUSE_MAX_BYTES 512
#define CAUSE_HUNG "its file system does not answer"

/* Other files wait behind a job, so it ends once its child has been blocked for this long with no
 * progress. A local disk gets longer, since it is more likely to be slow than gone. */
#define REMOTE_STALL_NS (500 * NS_PER_MS)
#define LOCAL_STALL_NS (3 * NS_PER_SECOND)
#define SEARCH_STALL_NS NS_PER_SECOND /* for a debug file */
#define STALL_LOOK_PERIOD_NS (100 * NS_PER_MS)

/* A second, fresh child tells a bad input from a child that was killed from outside. */
#define MAX_ATTEMPTS 2

struct job {
    STAILQ_ENTRY(job) link;
    struct worker_request request;
    struct bytes message;
    size_t sent_bytes;
    struct bytes reply; /* header first */
    unsigned attempts;
    bool has_asked; /* so it may be reading another file than its own */
};

struct worker {
    struct event_base *loop;
    uint64_t idle_ns;
    struct worker_process process;
    STAILQ_HEAD(, job) jobs;
    bool busy; /* the first job has begun */
    struct event *readable;
    struct event *writable;
    struct event *timer; /* the job's deadline if busy, else the next job's start or the idle end */
    struct event *reaper;
    bool awaits_answer;

    struct event *watch;    /* looks for a stall, while busy */
    uint64_t cpu_ns;        /* the child's, at the last look */
    uint64_t progress_ns;   /* when that last grew */
    uint64_t hung_device;   /* its files are not tried, */
    uint64_t hung_until_ns; /* until this time */
};

static void arm(struct event *timer, uint64_t delay_ns)
{
    struct timeval delay = timeval_from_ns(delay_ns);

    evtimer_add(timer, &delay);
}

static void job_free(struct job *job)
{
    VEC_FREE(&job->message);
    VEC_FREE(&job->reply);
    free(job);
}

static void stop_child(struct worker *worker)
{
    if (!worker->process.pid)
        return;
    event_free(TAKE(worker->readable));
    event_free(TAKE(worker->writable));
    worker->awaits_answer = false;
    worker_process_kill(&worker->process);
    arm(worker->reaper, REAP_PERIOD_NS);
}

/* `worker` may be gone afterwards. */
static void finish(struct worker *worker, struct worker_result result)
{
    struct job *job = STAILQ_FIRST(&worker->jobs);

    STAILQ_REMOVE_HEAD(&worker->jobs, link);
    worker->busy = false;
    event_del(worker->watch);
    arm(worker->timer, STAILQ_EMPTY(&worker->jobs) ? worker->idle_ns : 0);
    job->request.done(job->request.context, &result);
    job_free(job);
}

static void abandon(struct worker *worker, const char *cause)
{
    stop_child(worker);
    finish(worker, (struct worker_result){.outcome = WORKER_JOB_FAILED, .cause = cause});
}

static void cut_short(struct worker *worker, const char *cause)
{
    stop_child(worker);
    finish(worker, (struct worker_result){
                       .outcome = WORKER_JOB_FAILED, .cause = cause, .was_cut_short = true});
}

static void on_child_death(struct worker *worker)
{
    if (worker->busy && STAILQ_FIRST(&worker->jobs)->attempts == MAX_ATTEMPTS) {
        cut_short(worker, "the worker process crashed or ran out of memory");
        return;
    }
    stop_child(worker);
    worker->busy = false;
    arm(worker->timer, 0);
}

/* A child that waits for its answer has left room for it in the socket. */
void worker_answer(struct worker *worker, int fd)
{
    AUTO_FD int taken = fd;
    struct wire_header header = {0};
    struct span message = {(const uint8_t *)&header, sizeof(header)};

    if (!worker->awaits_answer)
        return;
    worker->awaits_answer = false;
    if (fds_send(worker->process.socket, message, &taken, taken >= 0, MSG_DONTWAIT) !=
        sizeof(header))
        on_child_death(worker);
}

static void answer(struct worker *worker, struct span question)
{
    struct job *job = STAILQ_FIRST(&worker->jobs);
    int fd = job->request.answer ? job->request.answer(job->request.context, question) : -1;

    job->reply.len = 0;
    worker->awaits_answer = job->has_asked = true;
    if (fd != WORKER_ANSWER_LATER)
        worker_answer(worker, fd);
}

static size_t max_body_bytes(const struct job *job, uint32_t status)
{
    if (status == WIRE_OK)
        return job->request.max_reply_bytes;
    return status == WIRE_QUESTION ? WIRE_MAX_QUESTION_BYTES : CAUSE_MAX_BYTES;
}

static void fail_as_overwritten(struct worker *worker)
{
    finish(worker,
           (struct worker_result){.outcome = WORKER_JOB_FAILED, .cause = WIRE_CAUSE_OVERWRITTEN});
}

/* The child may have read other bytes, even if the first ones are back by now. */
static void discard_reply(struct worker *worker)
{
    if (STAILQ_FIRST(&worker->jobs)->attempts == MAX_ATTEMPTS) {
        fail_as_overwritten(worker);
        return;
    }
    worker->busy = false;
    arm(worker->timer, 0);
}

static void deliver(struct worker *worker, uint32_t status, struct span body)
{
    if (status == WIRE_QUESTION) {
        answer(worker, body);
        return;
    }
    if (status == WIRE_STALE) {
        discard_reply(worker);
        return;
    }
    if (status == WIRE_OK) {
        finish(worker, (struct worker_result){.outcome = WORKER_REPLIED, .reply = body});
        return;
    }

    AUTO_FREE char *text = text_to_utf8((const char *)body.data, body.len);
    AUTO_FREE char *cause = text_for_terminal(text);
    enum worker_outcome outcome =
        status == WIRE_UNAVAILABLE ? WORKER_UNAVAILABLE : WORKER_JOB_FAILED;

    finish(worker, (struct worker_result){.outcome = outcome, .cause = cause});
}

static void on_readable(evutil_socket_t socket, short what, void *context)
{
    struct worker *worker = context;
    struct job *job = STAILQ_FIRST(&worker->jobs);

    (void)what;
    if (!worker->busy || job->sent_bytes < job->message.len) {
        on_child_death(worker); /* or it speaks out of turn, which is no better */
        return;
    }
    for (;;) {
        struct wire_header header = {0};

        if (job->reply.len >= sizeof(header))
            memcpy(&header, job->reply.items, sizeof(header));
        if (header.len > max_body_bytes(job, header.code)) {
            abandon(worker, "the worker process sent too long a reply");
            return;
        }

        size_t missing = sizeof(header) + header.len - job->reply.len;

        if (!missing) {
            deliver(worker, header.code,
                    (struct span){job->reply.items + sizeof(header), header.len});
            return;
        }
        VEC_RESERVE(&job->reply, missing);

        ssize_t got = recv(socket, job->reply.items + job->reply.len, missing, MSG_DONTWAIT);

        if (got <= 0) {
            if (!got || (errno != EAGAIN && errno != EINTR))
                on_child_death(worker);
            return;
        }
        job->reply.len += (size_t)got;
    }
}

static ssize_t send_some(int socket, const struct job *job)
{
    struct span rest = {job->message.items + job->sent_bytes, job->message.len - job->sent_bytes};

    return fds_send(socket, rest, job->request.fds, job->sent_bytes ? 0 : job->request.fd_count,
                    MSG_DONTWAIT);
}

static void give_up(struct worker *worker, struct error *error)
{
    stop_child(worker);
    finish(worker, (struct worker_result){.outcome = WORKER_UNAVAILABLE, .cause = error->message});
    error_free(error);
}

static void on_writable(evutil_socket_t socket, short what, void *context)
{
    struct worker *worker = context;
    struct job *job = STAILQ_FIRST(&worker->jobs);
    ssize_t sent = send_some(socket, job);

    (void)what;
    if (sent < 0 && (errno == EPIPE || errno == ECONNRESET)) {
        on_child_death(worker);
    } else if (sent < 0 && errno != EAGAIN && errno != EINTR) {
        give_up(worker, error_errno(errno, "cannot reach the worker process"));
    } else {
        job->sent_bytes += sent < 0 ? 0 : (size_t)sent;
        if (job->sent_bytes < job->message.len)
            event_add(worker->writable, NULL);
    }
}

static struct error *start_child(struct worker *worker)
{
    TRY(worker_process_start(&worker->process));

    int socket = worker->process.socket;

    worker->readable = event_new(worker->loop, socket, EV_READ | EV_PERSIST, on_readable, worker);
    worker->writable = event_new(worker->loop, socket, EV_WRITE, on_writable, worker);
    event_add(worker->readable, NULL);
    return NULL;
}

static void begin(struct worker *worker, struct job *job)
{
    if (job->request.stamp.size && job->request.stamp.device == worker->hung_device &&
        clock_ns(CLOCK_MONOTONIC) < worker->hung_until_ns) {
        finish(worker, (struct worker_result){.outcome = WORKER_JOB_FAILED,
                                              .cause = CAUSE_HUNG,
                                              .was_cut_short = true});
        return;
    }

    struct error *error = worker->process.pid ? NULL : start_child(worker);

    if (error) {
        give_up(worker, error);
        return;
    }
    worker->busy = true;
    job->attempts++;
    job->sent_bytes = 0;
    job->reply.len = 0;
    arm(worker->timer, job->request.timeout_ns);
    worker->progress_ns = clock_ns(CLOCK_MONOTONIC);
    if (!worker->process.is_downloader)
        arm(worker->watch, STALL_LOOK_PERIOD_NS);
    on_writable(worker->process.socket, EV_WRITE, worker);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct worker *worker = context;

    (void)fd, (void)what;
    if (worker->busy)
        cut_short(worker, "the worker process ran out of time");
    else if (STAILQ_EMPTY(&worker->jobs))
        stop_child(worker);
    else
        begin(worker, STAILQ_FIRST(&worker->jobs));
}

static bool has_progressed(struct worker *worker)
{
    uint64_t before_ns = worker->cpu_ns;
    clockid_t clock;

    if (!clock_getcpuclockid(worker->process.pid, &clock))
        worker->cpu_ns = clock_ns(clock);
    return worker->cpu_ns != before_ns || !child_is_blocked(worker->process.pid);
}

static uint64_t stall_limit_ns(const struct worker *worker, const struct job *job)
{
    if (worker->awaits_answer)
        return SEARCH_STALL_NS;
    return job->request.stamp.is_remote ? REMOTE_STALL_NS : LOCAL_STALL_NS;
}

static void on_watch(evutil_socket_t fd, short what, void *context)
{
    struct worker *worker = context;
    const struct job *job = STAILQ_FIRST(&worker->jobs);
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

    (void)fd, (void)what;
    if (!worker->busy)
        return;
    if (has_progressed(worker))
        worker->progress_ns = now_ns;
    if (now_ns - worker->progress_ns < stall_limit_ns(worker, job)) {
        arm(worker->watch, STALL_LOOK_PERIOD_NS);
        return;
    }
    if (job->request.stamp.is_remote && !job->has_asked) {
        worker->hung_device = job->request.stamp.device;
        worker->hung_until_ns = now_ns + FIRST_RETRY_PAUSE_NS;
    }
    cut_short(worker, CAUSE_HUNG);
}

static void on_reaper(evutil_socket_t fd, short what, void *context)
{
    struct worker *worker = context;

    (void)fd, (void)what;
    if (dying_children_reap(&worker->process.dying))
        arm(worker->reaper, NS_PER_SECOND);
}

struct worker *worker_new(struct event_base *loop, uint64_t idle_ns)
{
    struct worker *worker = xcalloc(1, sizeof(*worker));

    worker->loop = loop;
    worker->idle_ns = idle_ns;
    STAILQ_INIT(&worker->jobs);
    worker->timer = evtimer_new(loop, on_timer, worker);
    worker->reaper = evtimer_new(loop, on_reaper, worker);
    worker->watch = evtimer_new(loop, on_watch, worker);
    return worker;
}

struct worker *worker_new_downloader(struct event_base *loop, uint64_t idle_ns)
{
    struct worker *worker = worker_new(loop, idle_ns);

    worker->process.is_downloader = true;
    return worker;
}

void worker_free(struct worker *worker)
{
    if (!worker)
        return;
    stop_child(worker);
    dying_children_free(&worker->process.dying);
    while (!STAILQ_EMPTY(&worker->jobs)) {
        struct job *job = STAILQ_FIRST(&worker->jobs);

        STAILQ_REMOVE_HEAD(&worker->jobs, link);
        job_free(job);
    }
    event_free(worker->timer);
    event_free(worker->reaper);
    event_free(worker->watch);
    free(worker);
}

void worker_submit(struct worker *worker, const struct worker_request *request)
{
    struct job *job = xcalloc(1, sizeof(*job));
    size_t stamp_bytes = request->stamp.size ? sizeof(request->stamp) : 0;
    struct wire_header header = {request->job | (stamp_bytes ? WIRE_HAS_STAMP : 0),
                                 (uint32_t)(request->input.len + stamp_bytes)};

    job->request = *request;
    VEC_APPEND(&job->message, &header, sizeof(header));
    VEC_APPEND(&job->message, request->input.data, request->input.len);
    VEC_APPEND(&job->message, &request->stamp, stamp_bytes);
    STAILQ_INSERT_TAIL(&worker->jobs, job, link);
    if (!worker->busy)
        arm(worker->timer, 0);
}

uint64_t worker_retry_pause_ns(unsigned failures)
{
    uint64_t pause_ns = FIRST_RETRY_PAUSE_NS;

    while (failures-- > 1 && pause_ns < MAX_RETRY_PAUSE_NS)
        pause_ns *= 2;
    return pause_ns < MAX_RETRY_PAUSE_NS ? pause_ns : MAX_RETRY_PAUSE_NS;
}

pid_t worker_pid(const struct worker *worker)
{
    return worker->process.pid;
}
