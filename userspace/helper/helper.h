/* A helper is a fork of this process that makes system calls which may never return, so that the
 * loop does not. It has our privileges, and parses nothing. A thread would not do: one that waits
 * for a FUSE server keeps its whole process from ending.
 *
 * An errand is one function that the helper runs. It runs its errands in order. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/children.h"
#include "base/fd_passing.h"

struct event_base;
struct helper;

/* A zeroed one is empty. It owns its descriptors. Negative numbers pass unchanged. */
struct errand_message {
    struct bytes data;
    int fds[MAX_PASSED_FDS];
    size_t fd_count;
};

#define AUTO_MESSAGE AUTO(errand_message_free)

/* A variable's bytes, as an errand's input. */
#define SPAN_OF(value) ((struct span){(const uint8_t *)&(value), sizeof(value)})

void errand_message_free(struct errand_message *message);

/* Takes `fd`. */
static inline void errand_message_add_fd(struct errand_message *message, int fd)
{
    message->fds[message->fd_count++] = fd;
}

/* It may use no descriptor but those of `request`, and no memory that is newer than the helper. */
typedef void errand_function(const struct errand_message *request, struct errand_message *reply);

struct errand {
    errand_function *run;
    struct span input;       /* copied */
    int fds[MAX_PASSED_FDS]; /* likewise; closing them must not block */
    size_t fd_count;

    /* Or NULL. Runs from the loop, and may take what `reply` holds. That is NULL where the helper
     * has died. It may submit more, but not free the helper. */
    void (*done)(void *context, struct errand_message *reply);
    void *context;
};

/* The process starts with its first errand, and again after it has died. `name` is its comm. A
 * process that is killed goes to `dying`, for the caller to reap. */
struct helper *helper_new(struct event_base *loop, const char *name, struct dying_children *dying);

/* Kills the process without waiting, and drops its errands without calling `done`. */
void helper_free(struct helper *helper);

/* Starts the process ahead of its first errand. */
void helper_start(struct helper *helper);

void helper_submit(struct helper *helper, const struct errand *errand);

/* Waits for the first errand, whose `done` then does not run. Returns false where it is not over in
 * time. Otherwise `*has_run` says whether `reply` was filled. */
bool helper_await(struct helper *helper, int timeout_ms, struct errand_message *reply,
                  bool *has_run);

/* Drops the errands with this context. One that has begun goes on, without its `done`. */
void helper_cancel(struct helper *helper, const void *context);

size_t helper_errand_count(const struct helper *helper);

/* 0 while no process runs. */
pid_t helper_pid(const struct helper *helper);
