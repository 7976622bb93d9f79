#include "cli/run/child_end.h"

#include <errno.h>
#include <event2/event.h>
#include <unistd.h>

#include "cli/command.h"

#define GRACE_SECONDS 5

void child_end_dismiss(struct child_end *end, const struct child *child)
{
    if (child->pid && !child_has_ended(child))
        end->was_dismissed = !kill(child->pid, SIGTERM);
}

void child_end_pass_signal(const struct child *child, struct signal_batch batch)
{
    if (child->pid && !(batch.from_keyboard && getpgid(child->pid) == getpgrp()))
        kill(child->pid, batch.end_signal);
}

struct error *child_end_release(struct child *child, int *status)
{
    struct error *error = child->pid ? child_release(child) : NULL;

    if (!error)
        return NULL;
    child_cancel(child);
    *status = error->errnum == ENOENT || error->errnum == ENOTDIR ? STATUS_NOT_FOUND
                                                                  : STATUS_NOT_EXECUTABLE;
    return error;
}

/* A command that is slow to end may be saving its work, so it is never killed outright. */
int child_end_wait(const struct child_end *end, struct child *child, struct event_base *loop,
                   struct console *console)
{
    const struct timeval grace = {.tv_sec = GRACE_SECONDS};

    if (!child->pid)
        return STATUS_DONE;
    event_base_loopexit(loop, &grace);
    while (!child_has_ended(child)) {
        event_base_loop(loop, EVLOOP_ONCE);
        if (event_base_got_exit(loop)) {
            console_warn(console, "%s (PID %d) has not ended, and is left running", child->program,
                         child->pid);
            return end->signal ? STATUS_SIGNAL_BASE + end->signal : STATUS_DONE;
        }
    }

    int status = child_reap(child);

    return end->was_dismissed && status == STATUS_SIGNAL_BASE + SIGTERM ? STATUS_DONE : status;
}
