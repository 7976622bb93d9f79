/* Runs jobs on untrusted files in a child process, one at a time, without blocking the loop.
 *
 * The child is this program, run again with WORKER_ARG. It starts on demand and is ended
 * when idle, so that its memory goes back. A job that crashes or hangs it fails alone. Jobs that
 * must not wait for each other get a worker each. */
#pragma once

#include <sys/types.h>

#include "base/clock.h"
#include "base/error.h"
#include "process/file_stamp.h"
#include "worker/wire.h"

#define WORKER_MALFORMED_REPLY "the worker process sent a malformed reply"

/* Starting a worker costs milliseconds, so one whose jobs keep coming stays for longer. */
#define WORKER_IDLE_NS (2 * NS_PER_SECOND)
#define WORKER_CONTINUOUS_IDLE_NS (60 * NS_PER_SECOND)

#define WORKER_ANSWER_LATER (-2)

struct event_base;
struct worker;

/* Each has a row in worker_main.c. */
enum worker_job {
    WORKER_JOB_ELF_NAMES,
    WORKER_JOB_ELF_SYMBOLS,
    WORKER_JOB_KERNEL_NAMES,
    WORKER_JOB_UNWIND_TABLE,
    WORKER_JOB_IDENTIFY,
    WORKER_JOB_CODE,
    WORKER_JOB_FUNCTIONS,
    WORKER_JOB_KERNEL_FUNCTIONS,
    WORKER_JOB_SOURCE_MAP,
    WORKER_JOB_GO_HEAP,
    WORKER_JOB_ALLOCATORS,
    WORKER_JOB_RUNTIME, /* a layer above gives these two to symbolizer_worker_main */
    WORKER_JOB_PDB,
    WORKER_JOB_DOWNLOAD, /* for a downloader, which runs no other */
};

enum worker_outcome {
    WORKER_REPLIED,
    WORKER_JOB_FAILED,  /* it gave an error, crashed or ran out of time */
    WORKER_UNAVAILABLE, /* it never ran, through no fault of its input */
};

struct worker_result {
    enum worker_outcome outcome;
    struct span reply; /* untrusted */
    const char *cause; /* of a failure, fit for a terminal */

    /* The child died, stalled or ran out of time. A kill from outside or a starved host does that
     * too, so the job deserves another try, after worker_retry_pause_ns. Other failures are final.
     */
    bool was_cut_short;
};

struct worker_request {
    enum worker_job job;
    int fds[WIRE_MAX_FDS]; /* borrowed until `done`, so that a long queue costs no descriptors */
    size_t fd_count;
    struct file_stamp stamp; /* unless zeroed, the job fails if the first file gets other bytes */
    struct span input;       /* copied */
    size_t max_reply_bytes;
    uint64_t timeout_ns; /* from when its turn comes */

    /* Runs once, from the loop. It may submit more, or free the worker. `result` is borrowed. */
    void (*done)(void *context, const struct worker_result *result);
    void *context;

    /* Or NULL. Answers a job's untrusted question with a descriptor, which it gives up; with -1;
     * or with WORKER_ANSWER_LATER. */
    int (*answer)(void *context, struct span question);
};

struct worker *worker_new(struct event_base *loop, uint64_t idle_ns);

/* Its child has no capabilities, but may use the network and write to debuginfod's cache. */
struct worker *worker_new_downloader(struct event_base *loop, uint64_t idle_ns);

/* Ends the child, and drops open requests without calling their `done`. */
void worker_free(struct worker *worker);

void worker_submit(struct worker *worker, const struct worker_request *request);

/* Gives the answer that was put off, and takes `fd`. It does nothing where the job has ended. */
void worker_answer(struct worker *worker, int fd);

/* After one input's job was cut short so many times. It grows, so a true hang costs little. */
uint64_t worker_retry_pause_ns(unsigned failures);

/* 0 while no child runs. */
pid_t worker_pid(const struct worker *worker);
