#include "worker/worker_process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/file.h"
#include "worker/wire.h"

static bool starts_with_any(const char *text, const char *const *prefixes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!strncasecmp(text, prefixes[i], strlen(prefixes[i])))
            return true;
    }
    return false;
}

/* Our environment may hold secrets. */
static bool is_passed_on(const char *variable, bool is_downloader)
{
    static const char *const to_all[] = {"LD_LIBRARY_PATH=", "ASAN_OPTIONS=", "UBSAN_OPTIONS="};
    static const char *const to_downloaders[] = {
        "DEBUGINFOD_", "HOME=",     "XDG_CACHE_HOME=", "SSL_CERT_",
        "http_proxy=", "no_proxy=", "https_proxy=",    "all_proxy=",
    };

    return starts_with_any(variable, to_all, ARRAY_LEN(to_all)) ||
           (is_downloader && starts_with_any(variable, to_downloaders, ARRAY_LEN(to_downloaders)));
}

/* Returns an errno. Signals that are meant for the profiler reach the child too, from a terminal,
 * a service manager or pkill, just when the profile needs its names. So it blocks them all. */
static int spawn(int socket, bool is_downloader, pid_t *pid)
{
    char *const argv[] = {"cbpfprof-worker", WORKER_ARG,
                          is_downloader ? WORKER_DOWNLOADER_ARG : NULL, NULL};
    AUTO_VEC VEC(char *) environment = {0};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t blocked;

    for (char **variable = environ; *variable; variable++) {
        if (is_passed_on(*variable, is_downloader))
            VEC_PUSH(&environment, *variable);
    }
    VEC_PUSH(&environment, NULL);
    sigfillset(&blocked);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &blocked);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
    posix_spawn_file_actions_init(&actions);

    int errnum = posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);

    if (!errnum)
        errnum =
            posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    if (!errnum)
        errnum = posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    if (!errnum)
        errnum = posix_spawn(pid, "/proc/self/exe", &actions, &attributes, argv, environment.items);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return errnum;
}

struct error *worker_process_start(struct worker_process *process)
{
    int ends[2];
    pid_t pid = 0;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return error_errno(errno, "cannot start the worker process");

    AUTO_FD int ours = ends[0];
    AUTO_FD int theirs = ends[1];
    int errnum = spawn(theirs, process->is_downloader, &pid);

    if (errnum)
        return error_errno(errnum, "cannot start the worker process");
    process->pid = pid;
    process->socket = TAKE_FD(ours);
    return NULL;
}

void worker_process_kill(struct worker_process *process)
{
    if (!process->pid)
        return;
    dying_children_kill(&process->dying, process->pid);
    fd_close(&process->socket);
    process->pid = 0;
}
