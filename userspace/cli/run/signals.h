/* Signals as events. They are blocked and read from a descriptor, so one that comes during start-up
 * waits for the loop, and a closed pipe or a file size limit is only a failed write. */
#pragma once

#include <signal.h>
#include <stdbool.h>

#include "base/error.h"

struct signals {
    int fd; /* readable when signals_read has something */
    sigset_t original_mask;
    struct sigaction original_child_action;
};

struct signal_batch {
    int end_signal;     /* SIGINT, SIGTERM or SIGHUP; or 0 */
    bool from_keyboard; /* so the whole foreground process group got it */
    bool resume;        /* SIGUSR1 */
    bool pause;         /* SIGUSR2 */
};

/* For the rest of the process's life. A SIGHUP that is ignored, as under nohup, stays so. */
MUST_USE struct error *signals_take(struct signals *out);

struct signal_batch signals_read(const struct signals *signals);

/* In a forked child: brings back the state that we were started with. */
void signals_restore(const struct signals *signals);

/* For a command that takes no signals. A closed pipe or a file size limit is then a failed write,
 * which spares the other outputs. */
void signals_survive_failed_writes(void);

/* Between these two, a signal that ends the run ends the process, once the write has taken some
 * seconds. Otherwise a reader that never reads would leave only SIGKILL. */
void signals_begin_blocking_write(void);
void signals_end_blocking_write(void);
