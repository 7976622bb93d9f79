#include "capture/sources/probe/uprobe_event.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/mount.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "worker/sandbox.h"

#define TRACEFS_PATH "/sys/kernel/tracing"
#define DEFINITIONS "uprobe_events"
#define DEFINITIONS_MAX_BYTES (16 * MIB)
#define NAME_START "cbpfprof/p" /* then the uptime in seconds, and a random number */
#define STALE_SECONDS 60        /* a younger one may be about to get its first event */
#define BUSY_PAUSE_US 10000
#define BUSY_MAX_TRIES 1000

/* Where tracefs is not mounted, a mount that is attached nowhere serves, and goes with `*out`. */
static struct error *open_tracefs(int *out)
{
    if (!faccessat(AT_FDCWD, TRACEFS_PATH "/" DEFINITIONS, W_OK, AT_EACCESS)) {
        *out = open(TRACEFS_PATH, O_PATH | O_DIRECTORY | O_CLOEXEC);
    } else {
        AUTO_FD int context = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);

        if (context >= 0 && !syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
            *out = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0);
    }
    return *out < 0 ? error_errno(errno, "cannot open tracefs") : NULL;
}

/* Returns 0 or an errno: EBUSY while the uprobe has a perf event. */
static int undefine(int definitions_fd, const char *name)
{
    char line[128];
    int len = snprintf(line, sizeof(line), "-:%.100s\n", name);

    return write(definitions_fd, line, (size_t)len) < 0 ? errno : 0;
}

static void remove_stale(int definitions_fd, uint64_t now_s)
{
    AUTO_BYTES struct bytes text = {0};
    AUTO_ERROR struct error *unread = fd_read_all(definitions_fd, DEFINITIONS_MAX_BYTES, &text);

    for (char *rest = unread ? NULL : (char *)text.items, *line; (line = strsep(&rest, "\n"));) {
        const char *head = strsep(&line, " ");

        if (text_starts_with(head, "p:" NAME_START) &&
            strtoull(head + strlen("p:" NAME_START), NULL, 10) + STALE_SECONDS < now_s)
            undefine(definitions_fd, head + strlen("p:"));
    }
}

__attribute__((noreturn)) static void await_end_and_remove(int lifeline_fd, int definitions_fd,
                                                           const char *name)
{
    sigset_t all;
    char unused;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "cbpfprof-tidy");
    if (dup2(lifeline_fd, STDIN_FILENO) < 0 || dup2(definitions_fd, STDOUT_FILENO) < 0)
        _exit(EXIT_FAILURE);
    closefrom(STDOUT_FILENO + 1);
    error_free(sandbox_drop_privileges(geteuid(), getegid()));
    (void)!TEMP_FAILURE_RETRY(read(STDIN_FILENO, &unused, 1));
    for (int tries = 0; tries < BUSY_MAX_TRIES && undefine(STDOUT_FILENO, name) == EBUSY; tries++)
        usleep(BUSY_PAUSE_US);
    _exit(EXIT_SUCCESS);
}

static struct error *start_remover(struct uprobe_event *event, int definitions_fd, const char *name)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC))
        return error_errno(errno, "cannot make a pipe");

    AUTO_FD int theirs = ends[0];
    AUTO_FD int ours = ends[1];
    pid_t pid = fork();

    if (pid < 0)
        return error_errno(errno, "cannot start a process");
    if (!pid)
        await_end_and_remove(theirs, definitions_fd, name);
    event->remover = pid;
    event->lifeline_fd = TAKE_FD(ours);
    return NULL;
}

static struct error *read_id(int tracefs_fd, const char *name, uint64_t *out)
{
    AUTO_FREE char *path = xasprintf("events/%s/id", name);
    AUTO_FD int fd = openat(tracefs_fd, path, O_RDONLY | O_CLOEXEC);
    AUTO_BYTES struct bytes text = {0};

    if (fd < 0)
        return error_errno(errno, "tracefs: %s", path);
    TRY_CONTEXT(fd_read_all(fd, KIB, &text), "tracefs: %s", path);
    *out = strtoull((const char *)text.items, NULL, 10);
    return NULL;
}

struct error *uprobe_event_define(struct uprobe_event *event, const struct uprobe_places *places)
{
    AUTO_FD int tracefs_fd = -1;
    uint64_t now_s = clock_ns(CLOCK_BOOTTIME) / NS_PER_SECOND, unique = 0;

    TRY(open_tracefs(&tracefs_fd));

    /* Never O_TRUNC, which removes everyone's uprobes. */
    AUTO_FD int fd = openat(tracefs_fd, DEFINITIONS, O_RDWR | O_APPEND | O_CLOEXEC);

    if (fd < 0)
        return error_errno(errno, "cannot open tracefs");
    if (getrandom(&unique, sizeof(unique), 0) < 0)
        return error_errno(errno, "cannot get a random number");
    remove_stale(fd, now_s);

    AUTO_FREE char *name = xasprintf(NAME_START "%" PRIu64 "_%" PRIx64, now_s, unique);

    TRY(start_remover(event, fd, name));
    VEC_FOR_EACH(place, places) {
        AUTO_FREE char *line = xasprintf("p:%s " UPROBE_PATH_START "%d:0x%" PRIx64 "\n", name,
                                         place->file_fd, place->offset);

        TRY_CONTEXT(fd_write_all(fd, line, strlen(line)), "tracefs: " DEFINITIONS);
    }
    return read_id(tracefs_fd, name, &event->id);
}

void uprobe_event_remove(struct uprobe_event *event)
{
    if (!event->remover)
        return;
    fd_close(&event->lifeline_fd);
    TEMP_FAILURE_RETRY(waitpid(event->remover, NULL, 0));
    *event = (struct uprobe_event){0};
}
