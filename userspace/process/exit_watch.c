#include "process/exit_watch.h"

#include <event2/event.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"

#define POLL_PERIOD_NS (100 * NS_PER_MS)

/* Either descriptor keeps meaning the same task when its number is used again. */
struct task {
    int pid_fd;
    int status_fd; /* /proc/N/status, for a thread or where there is no pidfd */
    bool is_thread;
};

/* All must end, so it is enough to wait for one at a time: the last in `tasks`. */
struct exit_watch {
    VEC(struct task) tasks;
    struct event_base *loop;
    struct event *wakeup;
    void (*on_ended)(void *context);
    void *context;
};

static bool has_ended(const struct task *task)
{
    struct pollfd exit_poll = {.fd = task->pid_fd, .events = POLLIN};
    AUTO_BYTES struct bytes status = {0};

    if (task->pid_fd >= 0)
        return poll(&exit_poll, 1, 0) == 1;
    lseek(task->status_fd, 0, SEEK_SET);

    AUTO_ERROR struct error *error = fd_read_all(task->status_fd, MIB, &status);
    const char *text = (const char *)status.items;

    /* A process outlives its first thread, which stays a zombie until the others end. */
    return error ||
           (strstr(text, "\nState:\tZ") && (task->is_thread || strstr(text, "\nThreads:\t1\n")));
}

static void drop_last(struct exit_watch *watch)
{
    struct task *task = &watch->tasks.items[--watch->tasks.len];

    fd_close(&task->pid_fd);
    fd_close(&task->status_fd);
}

static void check(evutil_socket_t fd, short what, void *context)
{
    struct exit_watch *watch = context;
    const struct timeval period = timeval_from_ns(POLL_PERIOD_NS);

    (void)fd, (void)what;
    for (; watch->tasks.len; drop_last(watch)) {
        const struct task *task = &watch->tasks.items[watch->tasks.len - 1];
        bool is_polled = task->pid_fd < 0;

        if (!has_ended(task)) {
            event_assign(watch->wakeup, watch->loop, task->pid_fd, is_polled ? 0 : EV_READ, check,
                         watch);
            event_add(watch->wakeup, is_polled ? &period : NULL);
            return;
        }
    }
    watch->on_ended(watch->context);
}

static void add_task(struct exit_watch *watch, uint32_t id, bool is_thread)
{
    AUTO_FREE char *path = xasprintf("/proc/%u/status", id);
    int pid_fd = is_thread ? -1 : (int)syscall(SYS_pidfd_open, id, 0);
    int status_fd = pid_fd < 0 ? open(path, O_RDONLY | O_CLOEXEC) : -1;

    if (pid_fd >= 0 || status_fd >= 0)
        VEC_PUSH(&watch->tasks, (struct task){pid_fd, status_fd, is_thread});
}

struct exit_watch *exit_watch_new(struct event_base *loop, const struct id_list *pids,
                                  const struct id_list *tids, void (*on_ended)(void *context),
                                  void *context)
{
    struct exit_watch *watch = xcalloc(1, sizeof(*watch));

    *watch = (struct exit_watch){.loop = loop, .on_ended = on_ended, .context = context};
    VEC_FOR_EACH(pid, pids)
        add_task(watch, *pid, false);
    VEC_FOR_EACH(tid, tids)
        add_task(watch, *tid, true);
    watch->wakeup = evtimer_new(loop, check, watch);
    event_active(watch->wakeup, EV_TIMEOUT, 0);
    return watch;
}

void exit_watch_free(struct exit_watch *watch)
{
    if (!watch)
        return;
    event_free(watch->wakeup);
    while (watch->tasks.len)
        drop_last(watch);
    VEC_FREE(&watch->tasks);
    free(watch);
}
