/* Does the slow work of a request in a forked child, with limits on memory, time and number, so
 * that neither a long range nor a bad regular expression can hold up or swell the server. What a
 * client sent is worked on only in the sandbox. */
#pragma once

#include <stddef.h>

#include "net/http_server.h"

#define JOBS_MAX_RUNNING 2
#define JOB_MAX_SECONDS 60 /* with its wait for a turn */
#define JOB_MAX_MIB 512

#define JOB_TIMED_OUT (-1)
#define JOB_FAILED (-2) /* it could not start, or a signal ended it */

enum job_verdict {
    JOB_DONE,
    JOB_ERROR,
    JOB_BAD_REQUEST,
    JOB_NOT_FOUND,
};

struct event_base;
struct job;
struct jobs;

struct job_handlers {
    /* Optional. Runs in the child with the server's rights, to open what `work` needs. */
    struct error *(*prepare)(void *context);

    /* Optional. Runs in the sandbox, writes to stdout, and returns a verdict. */
    int (*work)(void *context);

    /* Runs from the loop, and ends the job. `output_fd` is borrowed, and good if `code` >= 0. */
    void (*done)(void *context, int code, int output_fd);
    void *context;
};

struct jobs *jobs_new(struct event_base *loop);

/* Every job is done or cancelled by then. */
void jobs_free(struct jobs *jobs);

/* Running or waiting. */
size_t jobs_count(const struct jobs *jobs);

struct job *job_start(struct jobs *jobs, const struct job_handlers *handlers);

/* Its `done` does not run. `job` may be NULL. */
void job_cancel(struct job *job);

/* In the child: makes `error`, which it frees, the whole output. Returns `verdict`. */
int job_refuse(enum job_verdict verdict, struct error *error);

/* Answers with what `done` was given. `content_type` is that of a success. */
void job_reply(struct http_exchange *exchange, int code, const char *content_type, int output_fd);
