/* What all of our own child processes share: their first steps, and an end that may never come,
 * because they wait for a file system that has hung. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"
#include "base/vec.h"

/* In a child: has it killed when `parent` ends. A change of user undoes that. */
void child_end_with(pid_t parent);

/* In a fork: ends it with `parent`, sets its comm, and lets go of the parent's shared memory and of
 * every descriptor above stderr. Otherwise it would hold ports, locks and BPF maps. */
MUST_USE struct error *child_detach(pid_t parent, const char *name);

/* Those that were killed and are not reaped yet. A zeroed one is empty. */
struct dying_children {
    VEC(pid_t) pids;
};

void dying_children_kill(struct dying_children *dying, pid_t pid);

/* Collects those that have died. Returns how many are left. */
size_t dying_children_reap(struct dying_children *dying);

/* Waits for them briefly. */
void dying_children_free(struct dying_children *dying);

/* Whether the child waits for anything but a CPU. */
bool child_is_blocked(pid_t pid);
