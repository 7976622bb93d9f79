#include "cli/run/run_watch.h"

#include "base/loop.h"
#include "process/exit_watch.h"

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    const struct run_watch *watch = context;

    (void)fd, (void)what;
    watch->on_signals(watch->context, signals_read(watch->signals));
}

void run_watch_start(struct run_watch *watch, struct event_base *loop,
                     const struct capture_target *target, const struct child *child)
{
    uint32_t child_pid = (uint32_t)child->pid;

    watch->signal_event =
        event_new(loop, watch->signals->fd, EV_READ | EV_PERSIST, on_readable, watch);
    event_add(watch->signal_event, NULL);
    if (target->pids.len || target->tids.len)
        watch->targets = exit_watch_new(loop, &target->pids, &target->tids, watch->on_targets_ended,
                                        watch->context);
    if (child_pid)
        watch->command =
            exit_watch_new(loop, &(struct id_list){&child_pid, 1, 1}, &(struct id_list){0},
                           watch->on_command_ended, watch->context);
}

void run_watch_free(struct run_watch *watch)
{
    exit_watch_free(TAKE(watch->targets));
    exit_watch_free(TAKE(watch->command));
    loop_release_event(&watch->signal_event);
}
