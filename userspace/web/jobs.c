#include "web/jobs.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/children.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/own_limits.h"
#include "base/text.h"
#include "worker/sandbox.h"

#define JOB_NICENESS 10
#define CHECK_PERIOD_NS (10 * NS_PER_MS)

struct job {
    TAILQ_ENTRY(job) link;
    struct job_handlers handlers; /* zeroed once nobody waits for it */
    struct jobs *jobs;
    uint64_t deadline_ns;
    pid_t pid; /* 0 while it waits for its turn */
    int output_fd;
};

struct jobs {
    struct event *check; /* ticks only while there are jobs */
    TAILQ_HEAD(, job) all;
    size_t count;
    size_t running;
};

static struct error *prepare_and_confine(const struct job_handlers *handlers, pid_t parent)
{
    TRY(child_detach(parent, "cbpfprof-query"));
    setpriority(PRIO_PROCESS, 0, JOB_NICENESS);
    TRY(own_limit_lower(RLIMIT_AS, own_memory_read().address_space + JOB_MAX_MIB * MIB));
    if (handlers->prepare)
        TRY(handlers->prepare(handlers->context));
    tzset(); /* it opens a file */
    return sandbox_enter();
}

static int run_in_child(const struct job *job, pid_t parent)
{
    if (dup2(job->output_fd, STDOUT_FILENO) < 0)
        raise(SIGKILL);
    close(STDIN_FILENO);

    struct error *error = prepare_and_confine(&job->handlers, parent);

    if (error)
        return job_refuse(JOB_ERROR, error);
    child_end_with(parent);
    return job->handlers.work ? job->handlers.work(job->handlers.context) : JOB_DONE;
}

static bool launch(struct job *job)
{
    pid_t parent = getpid();

    job->output_fd = memfd_create("reply", MFD_CLOEXEC);

    pid_t pid = job->output_fd < 0 ? -1 : fork();

    if (pid < 0)
        return false;
    if (!pid)
        _exit(run_in_child(job, parent));
    job->pid = pid;
    job->jobs->running++;
    return true;
}

static void report(struct job *job, int code)
{
    struct job_handlers handlers = job->handlers;

    job->handlers = (struct job_handlers){0};
    if (handlers.done)
        handlers.done(handlers.context, code, job->output_fd);
}

/* Returns whether nothing is left of the job. */
static bool advance(struct job *job)
{
    int status = 0;
    pid_t ended = job->pid ? waitpid(job->pid, &status, WNOHANG) : 0;

    if (ended) {
        job->jobs->running--;
        report(job, ended > 0 && WIFEXITED(status) ? WEXITSTATUS(status) : JOB_FAILED);
        return true;
    }
    if (job->handlers.done && clock_ns(CLOCK_MONOTONIC) > job->deadline_ns) {
        report(job, JOB_TIMED_OUT);
        job_cancel(job);
    }
    if (job->handlers.done && !job->pid && job->jobs->running < JOBS_MAX_RUNNING && !launch(job))
        report(job, JOB_FAILED);
    return !job->pid && !job->handlers.done;
}

static void discard(struct job *job)
{
    TAILQ_REMOVE(&job->jobs->all, job, link);
    job->jobs->count--;
    fd_close(&job->output_fd);
    free(job);
}

static void on_check(evutil_socket_t fd, short what, void *context)
{
    struct jobs *jobs = context;
    const struct timeval period = timeval_from_ns(CHECK_PERIOD_NS);

    (void)fd, (void)what;
    for (struct job *next, *job = TAILQ_FIRST(&jobs->all); job; job = next) {
        bool is_over = advance(job);

        next = TAILQ_NEXT(job, link);
        if (is_over)
            discard(job);
    }
    if (jobs->count)
        event_add(jobs->check, &period);
}

struct jobs *jobs_new(struct event_base *loop)
{
    struct jobs *jobs = xcalloc(1, sizeof(*jobs));

    TAILQ_INIT(&jobs->all);
    jobs->check = evtimer_new(loop, on_check, jobs);
    if (!jobs->check)
        abort(); /* out of memory */
    return jobs;
}

void jobs_free(struct jobs *jobs)
{
    if (!jobs)
        return;
    for (struct job *next, *job = TAILQ_FIRST(&jobs->all); job; job = next) {
        next = TAILQ_NEXT(job, link);
        if (job->pid)
            waitpid(job->pid, NULL, WNOHANG);
        discard(job);
    }
    event_free(jobs->check);
    free(jobs);
}

size_t jobs_count(const struct jobs *jobs)
{
    return jobs->count;
}

struct job *job_start(struct jobs *jobs, const struct job_handlers *handlers)
{
    struct job *job = xcalloc(1, sizeof(*job));

    job->handlers = *handlers;
    job->jobs = jobs;
    job->deadline_ns = clock_ns(CLOCK_MONOTONIC) + JOB_MAX_SECONDS * NS_PER_SECOND;
    job->output_fd = -1;
    TAILQ_INSERT_TAIL(&jobs->all, job, link);
    jobs->count++;
    event_active(jobs->check, EV_TIMEOUT, 0);
    return job;
}

void job_cancel(struct job *job)
{
    if (!job)
        return;
    job->handlers = (struct job_handlers){0};
    if (job->pid)
        kill(job->pid, SIGKILL);
}

int job_refuse(enum job_verdict verdict, struct error *error)
{
    AUTO_FREE char *line = text_for_terminal(error->message);

    if (!ftruncate(STDOUT_FILENO, 0) && !lseek(STDOUT_FILENO, 0, SEEK_SET))
        dprintf(STDOUT_FILENO, "%s\n", line);
    error_free(error);
    return verdict;
}

void job_reply(struct http_exchange *exchange, int code, const char *content_type, int output_fd)
{
    if (code == JOB_DONE)
        http_exchange_reply_file(exchange, 200, content_type, output_fd);
    else if (code == JOB_BAD_REQUEST)
        http_exchange_reply_file(exchange, 400, HTTP_PLAIN_TEXT, output_fd);
    else if (code == JOB_NOT_FOUND)
        http_exchange_reply_file(exchange, 404, HTTP_PLAIN_TEXT, output_fd);
    else if (code == JOB_ERROR)
        http_exchange_reply_file(exchange, 500, HTTP_PLAIN_TEXT, output_fd);
    else if (code == JOB_TIMED_OUT)
        http_exchange_say(exchange, 504, "the query took more than %d s: ask for less",
                          JOB_MAX_SECONDS);
    else
        http_exchange_say(exchange, 500,
                          "the query's process failed; it may use at most %d MiB: ask for less",
                          JOB_MAX_MIB);
}
