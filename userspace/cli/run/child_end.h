/* How the COMMAND of a run is brought to its end, and which exit status that gives. A run that has
 * no command may call all of these too. */
#pragma once

#include "cli/console.h"
#include "cli/run/child.h"

struct event_base;

struct child_end {
    int signal;         /* the one that ended the run, or 0 */
    bool was_dismissed; /* the run ended by itself, so we sent the command SIGTERM */
};

void child_end_dismiss(struct child_end *end, const struct child *child);

/* Sends the command the signal that ends the run, unless it has had it too. */
void child_end_pass_signal(const struct child *child, struct signal_batch batch);

/* Lets the command start. If it cannot, sets the exit status that a shell would give. */
MUST_USE struct error *child_end_release(struct child *child, int *status);

/* Returns the exit status. Something in `loop` must watch for the command's end. */
int child_end_wait(const struct child_end *end, struct child *child, struct event_base *loop,
                   struct console *console);
