/* Child processes that may never die, because they wait for a file system that has hung. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/vec.h"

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
