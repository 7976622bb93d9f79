#include "cli/run/signals.h"

#include <errno.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/time.h>
#include <unistd.h>

#include "cli/command.h"

#define WRITE_PATIENCE_SECONDS 3

static bool is_ignored(int number)
{
    struct sigaction action;

    return !sigaction(number, NULL, &action) && action.sa_handler == SIG_IGN;
}

struct error *signals_take(struct signals *out)
{
    const struct sigaction by_default = {.sa_handler = SIG_DFL};
    sigset_t wanted;

    sigemptyset(&wanted);
    sigaddset(&wanted, SIGINT);
    sigaddset(&wanted, SIGTERM);
    sigaddset(&wanted, SIGUSR1);
    sigaddset(&wanted, SIGUSR2);
    if (!is_ignored(SIGHUP))
        sigaddset(&wanted, SIGHUP);

    sigset_t blocked = wanted;

    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &blocked, &out->original_mask);

    /* With SIGCHLD ignored, the kernel would throw our children's exit statuses away. */
    sigaction(SIGCHLD, &by_default, &out->original_child_action);
    out->fd = signalfd(-1, &wanted, SFD_NONBLOCK | SFD_CLOEXEC);
    return out->fd < 0 ? error_errno(errno, "cannot watch for signals") : NULL;
}

struct signal_batch signals_read(const struct signals *signals)
{
    struct signal_batch batch = {0};
    struct signalfd_siginfo info;

    while (read(signals->fd, &info, sizeof(info)) == sizeof(info)) {
        if (info.ssi_signo == SIGUSR1) {
            batch.resume = true;
        } else if (info.ssi_signo == SIGUSR2) {
            batch.pause = true;
        } else {
            batch.end_signal = (int)info.ssi_signo;
            batch.from_keyboard = info.ssi_signo == SIGINT && info.ssi_code == SI_KERNEL;
        }
    }
    return batch;
}

/* Ignoring a signal discards it where it is pending. */
static void discard_pending(int number)
{
    const struct sigaction ignore = {.sa_handler = SIG_IGN};
    struct sigaction original;

    sigaction(number, &ignore, &original);
    sigaction(number, &original, NULL);
}

void signals_restore(const struct signals *signals)
{
    /* Until its exec the child has our name, so it gets what is sent to us by name. */
    discard_pending(SIGUSR1);
    discard_pending(SIGUSR2);
    sigaction(SIGCHLD, &signals->original_child_action, NULL);
    sigprocmask(SIG_SETMASK, &signals->original_mask, NULL);
}

static void give_up_if_asked(int number)
{
    static const char message[] = "cbpfprof: interrupted while an output waited for its reader\n";
    struct pollfd errors = {.fd = STDERR_FILENO, .events = POLLOUT};
    sigset_t pending;

    (void)number;
    sigpending(&pending);
    if (!sigismember(&pending, SIGINT) && !sigismember(&pending, SIGTERM) &&
        !sigismember(&pending, SIGHUP))
        return;
    /* Stderr may be the same stuck pipe. */
    if (poll(&errors, 1, 0) == 1)
        (void)!write(STDERR_FILENO, message, sizeof(message) - 1);
    _exit(STATUS_FAILED);
}

void signals_begin_blocking_write(void)
{
    const struct sigaction action = {.sa_handler = give_up_if_asked, .sa_flags = SA_RESTART};
    const struct itimerval timer = {
        .it_value.tv_sec = WRITE_PATIENCE_SECONDS,
        .it_interval.tv_usec = 250000,
    };

    sigaction(SIGALRM, &action, NULL);
    setitimer(ITIMER_REAL, &timer, NULL);
}

void signals_end_blocking_write(void)
{
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

void signals_survive_failed_writes(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}
