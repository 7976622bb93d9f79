/* The COMMAND of a run: forked before we change any limit, and held until sampling has begun. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/account.h"
#include "capture/sources/heap/heap_config.h"
#include "cli/run/signals.h"

struct child {
    pid_t pid; /* 0 where there is none. It is reaped only by child_reap, so it is safe to signal */
    int gate_fd;
    const char *program;
    const char *user;   /* NULL where it stays ours */
    unsigned lent_ttys; /* a bit for each standard descriptor that goes back to root at its end */
};

/* Fills a zeroed `out` with the user that `--user` names, or with NULL the caller of sudo. It stays
 * zeroed where the command keeps our user. */
MUST_USE struct error *child_choose_user(const char *wanted, struct account *out);

/* `user` must outlive the child. With `spare_stdout`, the command's stdout goes to stderr, since
 * ours carries data. With `heap`, which may be NULL, it preloads the heap sampler, and the path of
 * that is noted there. */
MUST_USE struct error *child_fork(char **argv, const struct account *user, struct heap_config *heap,
                                  const struct signals *signals, bool spare_stdout,
                                  struct child *out);

/* Lets it exec, and waits until it has. A failure carries the errno of the exec. */
MUST_USE struct error *child_release(struct child *child);

/* Ends a child that was never released, or whose exec failed. */
void child_cancel(struct child *child);

bool child_has_ended(const struct child *child);

/* Of a child that has ended: the status as a shell gives it. */
int child_reap(struct child *child);
