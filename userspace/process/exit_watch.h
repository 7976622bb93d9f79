/* Tells the loop when the last of some processes and threads has ended. */
#pragma once

#include "base/id_list.h"

struct event_base;
struct exit_watch;

/* `on_ended` runs once, from the loop. A task that is gone already counts as ended. */
struct exit_watch *exit_watch_new(struct event_base *loop, const struct id_list *pids,
                                  const struct id_list *tids, void (*on_ended)(void *context),
                                  void *context);

void exit_watch_free(struct exit_watch *watch);
