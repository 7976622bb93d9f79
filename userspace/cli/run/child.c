#include "cli/run/child.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include <linux/major.h>

#include "base/file.h"
#include "capture/sources/heap/preload_file.h"
#include "cli/command.h"

/* The real user counts: capabilities on our file must not let its users become others. */
struct error *child_choose_user(const char *wanted, struct account *out)
{
    uid_t caller;
    gid_t caller_group;

    if (wanted)
        TRY_CONTEXT(account_find(wanted, out), "--user %s", wanted);
    else if (!getuid() && account_sudo_caller(&caller, &caller_group))
        account_of_uid(caller, caller_group, out);
    if (out->uid == getuid())
        account_free(out);
    if (out->name && getuid())
        return error_new("--user %s: only root may run a command as another user", out->name);
    return NULL;
}

/* Of two settings in GODEBUG, Go takes the last. */
static void export_go_rate(uint64_t rate)
{
    const char *others = getenv("GODEBUG") ?: "";
    AUTO_FREE char *settings =
        xasprintf("%s%smemprofilerate=%llu", others, *others ? "," : "", (unsigned long long)rate);

    setenv("GODEBUG", settings, true);
}

/* The gate closes on exec; otherwise it carries the errno back, negated if the user is to blame. */
__attribute__((noreturn)) static void wait_then_exec(char **argv, const struct account *user,
                                                     const struct heap_config *heap,
                                                     const struct signals *signals,
                                                     bool spare_stdout, int gate_fd)
{
    char go;

    if (TEMP_FAILURE_RETRY(read(gate_fd, &go, 1)) != 1)
        _exit(STATUS_FAILED);
    if (spare_stdout)
        dup2(STDERR_FILENO, STDOUT_FILENO);
    signals_restore(signals);
    if (heap)
        preload_file_export(heap->preloaded_path, heap_config_rate(heap));
    if (heap && heap->rate)
        export_go_rate(heap->rate);

    int errnum = user->name ? -account_become(user) : 0;

    if (!errnum) {
        execvp(argv[0], argv);
        errnum = errno;
    }
    send(gate_fd, &errnum, sizeof(errnum), MSG_NOSIGNAL);
    _exit(STATUS_FAILED);
}

/* sudo makes a terminal that only root may open, and a build reopens it as /dev/stderr. */
static unsigned lend_ttys(const struct account *user)
{
    unsigned lent = 0;
    uid_t caller;
    gid_t unused;

    if (!user->name || !account_sudo_caller(&caller, &unused) || caller != user->uid)
        return 0;
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        struct stat status;

        if (isatty(fd) && !fstat(fd, &status) && !status.st_uid &&
            major(status.st_rdev) == UNIX98_PTY_SLAVE_MAJOR && !fchown(fd, caller, (gid_t)-1))
            lent |= 1U << fd;
    }
    return lent;
}

struct error *child_fork(char **argv, const struct account *user, struct heap_config *heap,
                         const struct signals *signals, bool spare_stdout, struct child *out)
{
    int ends[2];

    if (heap)
        TRY(preload_file_provide(&heap->preloaded_path));
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return error_errno(errno, "cannot start %s", argv[0]);

    AUTO_FD int ours = ends[0];
    AUTO_FD int theirs = ends[1];
    pid_t pid = fork();

    if (pid < 0)
        return error_errno(errno, "cannot start %s", argv[0]);
    if (!pid) {
        fd_close(&ours);
        wait_then_exec(argv, user, heap, signals, spare_stdout, theirs);
    }
    *out = (struct child){pid, TAKE_FD(ours), argv[0], user->name, lend_ttys(user)};
    return NULL;
}

static struct error *explain(const struct child *child, int errnum)
{
    if (errnum < 0)
        return error_errno(-errnum, "cannot become the user %s, to run %s", child->user,
                           child->program);
    if (errnum == ENOENT && !strchr(child->program, '/'))
        return error_new("cannot run %s: command not found", child->program);
    if (errnum == EACCES && child->user)
        return error_new("cannot run %s as the user %s: %s; --user root runs it as root",
                         child->program, child->user, strerror(errnum));
    return error_errno(errnum, "cannot run %s", child->program);
}

struct error *child_release(struct child *child)
{
    AUTO_FD int gate_fd = TAKE_FD(child->gate_fd);
    int errnum = 0;

    /* A child that was killed meanwhile reads as a command that has ended. */
    send(gate_fd, "", 1, MSG_NOSIGNAL);
    if (TEMP_FAILURE_RETRY(read(gate_fd, &errnum, sizeof(errnum))) != sizeof(errnum))
        return NULL;

    struct error *error = explain(child, errnum);

    error->errnum = abs(errnum);
    return error;
}

void child_cancel(struct child *child)
{
    if (!child->pid)
        return;
    fd_close(&child->gate_fd);
    kill(child->pid, SIGKILL);
    child_reap(child);
}

bool child_has_ended(const struct child *child)
{
    siginfo_t info = {0};

    return waitid(P_PID, (id_t)child->pid, &info, WEXITED | WNOHANG | WNOWAIT) || info.si_pid;
}

int child_reap(struct child *child)
{
    int status = 0;
    bool reaped = TEMP_FAILURE_RETRY(waitpid(child->pid, &status, 0)) > 0;

    child->pid = 0;
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        if (child->lent_ttys & 1U << fd)
            (void)!fchown(fd, 0, (gid_t)-1);
    }
    if (!reaped)
        return STATUS_FAILED;
    return WIFSIGNALED(status) ? STATUS_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}
