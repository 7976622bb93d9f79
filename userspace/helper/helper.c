#include "helper/helper.h"

#include <event2/event.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/file.h"
#include "base/loop.h"

/* A helper that has begun to receive or to reply waits for nothing else, unless it is stopped. */
#define TRANSFER_TIMEOUT_SECONDS 5

struct header {
    errand_function *run; /* NULL in a reply */
    size_t len;
    size_t fd_count;
    int fds[MAX_PASSED_FDS];
};

struct queued_errand {
    STAILQ_ENTRY(queued_errand) link;
    struct errand errand;
    struct errand_message request; /* filled only where it had to wait for its turn */
};

struct helper {
    struct event_base *loop;
    const char *name;
    pid_t pid;
    int socket;
    struct event *readable;
    struct event *failure; /* reports a first errand that could not be sent */
    STAILQ_HEAD(, queued_errand) errands;
    size_t errand_count;
    struct dying_children *dying;
};

void errand_message_free(struct errand_message *message)
{
    while (message->fd_count)
        fd_close(&message->fds[--message->fd_count]);
    VEC_FREE(&message->data);
}

static bool send_message(int socket, errand_function *run, struct span data, const int *fds,
                         size_t fd_count)
{
    struct header header = {.run = run, .len = data.len, .fd_count = fd_count};
    AUTO_BYTES struct bytes message = {0};
    int passed[MAX_PASSED_FDS];
    size_t passed_count = 0;

    for (size_t i = 0; i < fd_count; i++) {
        if ((header.fds[i] = fds[i]) >= 0)
            passed[passed_count++] = fds[i];
    }
    /* In one piece, so that the receiver wakes once. */
    VEC_APPEND(&message, &header, sizeof(header));
    VEC_APPEND(&message, data.data, data.len);
    for (struct span rest = bytes_span(&message); rest.len; passed_count = 0) {
        ssize_t sent = fds_send(socket, rest, passed, passed_count, 0);

        if (sent <= 0)
            return false;
        rest = (struct span){rest.data + sent, rest.len - (size_t)sent};
    }
    return true;
}

static bool receive_message(int socket, errand_function **run, struct errand_message *out)
{
    struct header header;
    int passed[MAX_PASSED_FDS];
    size_t passed_count;

    if (fds_receive(socket, &header, sizeof(header), passed, &passed_count, MSG_WAITALL) !=
        sizeof(header))
        return false;
    *run = header.run;
    /* Fewer arrive where there is no room for more descriptors. */
    for (size_t i = 0, taken = 0; i < header.fd_count; i++) {
        bool has_come = header.fds[i] >= 0 && taken < passed_count;

        errand_message_add_fd(out, has_come            ? passed[taken++]
                                   : header.fds[i] < 0 ? header.fds[i]
                                                       : -1);
    }
    VEC_RESERVE(&out->data, header.len + 1);
    for (ssize_t got; out->data.len < header.len; out->data.len += (size_t)got) {
        got = recv(socket, out->data.items + out->data.len, header.len - out->data.len, 0);
        if (got <= 0)
            return false;
    }
    out->data.items[out->data.len] = '\0';
    return true;
}

static bool serve_one(void)
{
    AUTO_MESSAGE struct errand_message request = {0};
    AUTO_MESSAGE struct errand_message reply = {0};
    errand_function *run;

    if (!receive_message(STDIN_FILENO, &run, &request))
        return false;
    run(&request, &reply);
    errand_message_free(&request);
    return send_message(STDIN_FILENO, NULL, bytes_span(&reply.data), reply.fds, reply.fd_count);
}

/* A helper that is left behind must hold nothing of ours: no port, no lock, no pipe, no BPF map. */
static void serve(int socket, const char *name, pid_t parent)
{
    if (dup2(socket, STDIN_FILENO) < 0 || dup2(socket, STDOUT_FILENO) < 0 ||
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO) < 0)
        return;

    AUTO_ERROR struct error *error = child_detach(parent, name);

    while (!error && serve_one()) {
    }
}

static void stop_process(struct helper *helper)
{
    if (!helper->pid)
        return;
    loop_release_event(&helper->readable);
    dying_children_kill(helper->dying, helper->pid);
    fd_close(&helper->socket);
    helper->pid = 0;
}

static void on_readable(evutil_socket_t fd, short what, void *context);

/* The helper blocks every signal, since those that are meant for the profiler reach it too. */
void helper_start(struct helper *helper)
{
    const struct timeval timeout = {.tv_sec = TRANSFER_TIMEOUT_SECONDS};
    pid_t parent = getpid();
    sigset_t all, before;
    int ends[2];

    dying_children_reap(helper->dying);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return;

    AUTO_FD int ours = ends[0];
    AUTO_FD int theirs = ends[1];

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    pid_t pid = fork();

    if (!pid) {
        serve(theirs, helper->name, parent);
        _exit(0);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (pid < 0)
        return;
    setsockopt(ours, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
    setsockopt(ours, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
    helper->pid = pid;
    helper->socket = TAKE_FD(ours);
    helper->readable =
        event_new(helper->loop, helper->socket, EV_READ | EV_PERSIST, on_readable, helper);
    event_add(helper->readable, NULL);
}

/* The second try is for a helper that was killed while it was idle. */
static void begin(struct helper *helper, const struct errand *errand)
{
    for (int tries = 0; tries < 2; tries++) {
        if (!helper->pid)
            helper_start(helper);
        if (helper->pid &&
            send_message(helper->socket, errand->run, errand->input, errand->fds, errand->fd_count))
            return;
        stop_process(helper);
    }
    loop_arm(helper->failure, 0);
}

static void drop(struct helper *helper, struct queued_errand *queued)
{
    STAILQ_REMOVE(&helper->errands, queued, queued_errand, link);
    helper->errand_count--;
    errand_message_free(&queued->request);
    free(queued);
}

/* Returns whether `reply` was filled. */
static bool end_first(struct helper *helper, struct errand_message *reply)
{
    errand_function *unused;
    bool has_run = helper->pid && receive_message(helper->socket, &unused, reply);

    event_del(helper->failure);
    if (!has_run)
        stop_process(helper);
    drop(helper, STAILQ_FIRST(&helper->errands));
    if (helper->errand_count)
        begin(helper, &STAILQ_FIRST(&helper->errands)->errand);
    return has_run;
}

static bool is_readable(const struct helper *helper, int timeout_ms)
{
    return !helper->pid || poll(&(struct pollfd){helper->socket, POLLIN, 0}, 1, timeout_ms) > 0;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct helper *helper = context;
    AUTO_MESSAGE struct errand_message reply = {0};

    (void)fd, (void)what;
    if (!is_readable(helper, 0))
        return; /* helper_await has taken the reply in this turn of the loop */
    if (!helper->errand_count) {
        stop_process(helper);
        return;
    }

    struct errand errand = STAILQ_FIRST(&helper->errands)->errand;
    bool has_run = end_first(helper, &reply);

    if (errand.done)
        errand.done(errand.context, has_run ? &reply : NULL);
}

struct helper *helper_new(struct event_base *loop, const char *name, struct dying_children *dying)
{
    struct helper *helper = xcalloc(1, sizeof(*helper));

    *helper = (struct helper){.loop = loop, .name = name, .socket = -1, .dying = dying};
    helper->failure = evtimer_new(loop, on_readable, helper);
    STAILQ_INIT(&helper->errands);
    return helper;
}

void helper_free(struct helper *helper)
{
    if (!helper)
        return;
    stop_process(helper);
    while (helper->errand_count)
        drop(helper, STAILQ_FIRST(&helper->errands));
    event_free(helper->failure);
    free(helper);
}

void helper_submit(struct helper *helper, const struct errand *errand)
{
    struct queued_errand *queued = xcalloc(1, sizeof(*queued));

    queued->errand = *errand;
    STAILQ_INSERT_TAIL(&helper->errands, queued, link);
    if (!helper->errand_count++) {
        begin(helper, errand);
        return;
    }
    VEC_APPEND(&queued->request.data, errand->input.data, errand->input.len);
    queued->errand.input = bytes_span(&queued->request.data);
    for (int *fd = queued->errand.fds; fd < queued->errand.fds + errand->fd_count; fd++) {
        if (*fd >= 0)
            errand_message_add_fd(&queued->request, *fd = fcntl(*fd, F_DUPFD_CLOEXEC, 0));
    }
}

bool helper_await(struct helper *helper, int timeout_ms, struct errand_message *reply,
                  bool *has_run)
{
    if (!is_readable(helper, timeout_ms))
        return false;
    *has_run = end_first(helper, reply);
    return true;
}

void helper_cancel(struct helper *helper, const void *context)
{
    for (struct queued_errand *next, *queued = STAILQ_FIRST(&helper->errands); queued;
         queued = next) {
        next = STAILQ_NEXT(queued, link);
        if (queued->errand.context != context)
            continue;
        if (queued == STAILQ_FIRST(&helper->errands))
            queued->errand.done = NULL;
        else
            drop(helper, queued);
    }
}

size_t helper_errand_count(const struct helper *helper)
{
    return helper->errand_count;
}

pid_t helper_pid(const struct helper *helper)
{
    return helper->pid;
}
