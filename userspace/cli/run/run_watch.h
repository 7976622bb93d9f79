/* What can end a run from outside: a signal, the end of its named targets, that of its COMMAND. */
#pragma once

#include "capture/config.h"
#include "cli/run/child.h"

struct event;
struct event_base;
struct exit_watch;

/* Set the first five members, then start it. It must not move afterwards. */
struct run_watch {
    const struct signals *signals;
    void (*on_signals)(void *context, struct signal_batch batch);
    void (*on_targets_ended)(void *context);
    void (*on_command_ended)(void *context);
    void *context;

    struct event *signal_event;
    struct exit_watch *targets;
    struct exit_watch *command;
};

void run_watch_start(struct run_watch *watch, struct event_base *loop,
                     const struct capture_target *target, const struct child *child);

/* Before its loop is freed. A zeroed one may be freed too. */
void run_watch_free(struct run_watch *watch);
