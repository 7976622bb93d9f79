#include "base/children.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/own_limits.h"

#define LAST_WAIT_STEP_US 250
#define LAST_WAIT_STEPS 200

void child_end_with(pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
        _exit(EXIT_FAILURE);
}

struct error *child_detach(pid_t parent, const char *name)
{
    child_end_with(parent);
    closefrom(STDERR_FILENO + 1);
    prctl(PR_SET_NAME, name);
    return own_memory_unshare();
}

void dying_children_kill(struct dying_children *dying, pid_t pid)
{
    kill(pid, SIGKILL);
    VEC_PUSH(&dying->pids, pid);
}

size_t dying_children_reap(struct dying_children *dying)
{
    size_t left = 0;

    VEC_FOR_EACH(pid, &dying->pids) {
        if (waitpid(*pid, NULL, WNOHANG) == 0)
            dying->pids.items[left++] = *pid;
    }
    dying->pids.len = left;
    return left;
}

/* The wait is for those that are on their way out, and so need a CPU. */
static bool all_are_blocked(const struct dying_children *dying)
{
    VEC_FOR_EACH(pid, &dying->pids) {
        if (!child_is_blocked(*pid))
            return false;
    }
    return true;
}

void dying_children_free(struct dying_children *dying)
{
    for (int step = 0; step < LAST_WAIT_STEPS && dying_children_reap(dying); step++) {
        if (step == LAST_WAIT_STEPS / 10 && all_are_blocked(dying))
            break;
        usleep(LAST_WAIT_STEP_US);
    }
    VEC_FREE(&dying->pids);
}

bool child_is_blocked(pid_t pid)
{
    /* Unlike `stat`, this file takes no lock that an exec holds. */
    AUTO_FREE char *path = xasprintf("/proc/%d/status", pid);
    AUTO_BYTES struct bytes status = {0};
    AUTO_ERROR struct error *unreadable = file_read(path, MIB, &status);
    const char *state = unreadable ? NULL : strstr((const char *)status.items, "\nState:\t");

    return state && !strchr("RZ", state[strlen("\nState:\t")]);
}
