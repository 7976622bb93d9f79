#include "cli/child.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/command.h"

/* The gate closes on exec; otherwise it carries the errno back. */
__attribute__((noreturn)) static void wait_then_exec(char **argv, const struct signals *signals,
                                                     bool spare_stdout, int gate_fd)
{
    char go;

    if (TEMP_FAILURE_RETRY(read(gate_fd, &go, 1)) != 1)
        _exit(STATUS_FAILED);
    if (spare_stdout)
        dup2(STDERR_FILENO, STDOUT_FILENO);
    signals_restore(signals);
    execvp(argv[0], argv);

    int errnum = errno;

    send(gate_fd, &errnum, sizeof(errnum), MSG_NOSIGNAL);
    _exit(STATUS_FAILED);
}

struct error *child_fork(char **argv, const struct signals *signals, bool spare_stdout,
                         struct child *out)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return error_errno(errno, "cannot start %s", argv[0]);

    AUTO_FD int ours = ends[0];
    AUTO_FD int theirs = ends[1];
    pid_t pid = fork();

    if (pid < 0)
        return error_errno(errno, "cannot start %s", argv[0]);
    if (!pid) {
        fd_close(&ours);
        wait_then_exec(argv, signals, spare_stdout, theirs);
    }
    *out = (struct child){.pid = pid, .gate_fd = TAKE_FD(ours), .program = argv[0]};
    return NULL;
}

struct error *child_release(struct child *child)
{
    AUTO_FD int gate_fd = TAKE_FD(child->gate_fd);
    int errnum = 0;

    /* A child that was killed meanwhile reads as a command that has ended. */
    send(gate_fd, "", 1, MSG_NOSIGNAL);
    if (TEMP_FAILURE_RETRY(read(gate_fd, &errnum, sizeof(errnum))) != sizeof(errnum))
        return NULL;

    struct error *error = errnum == ENOENT && !strchr(child->program, '/')
                              ? error_new("cannot run %s: command not found", child->program)
                              : error_errno(errnum, "cannot run %s", child->program);

    error->errnum = errnum;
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
    if (!reaped)
        return STATUS_FAILED;
    return WIFSIGNALED(status) ? STATUS_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}
