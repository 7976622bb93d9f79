#include "agent/log_output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/loop.h"

#define WAITING_MAX_BYTES (256 * KIB)
#define RETRY_PERIOD_NS (100 * NS_PER_MS)
#define CLOSE_PATIENCE_MS 500

static void queue_line(struct log_output *output, const char *level, const char *text)
{
    struct timespec now;
    struct tm utc;
    char stamp[32];

    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof(stamp), "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));

    AUTO_FREE char *line =
        xasprintf("%s.%03dZ %s: %s\n", stamp, (int)(now.tv_nsec / (long)NS_PER_MS), level, text);

    VEC_APPEND(&output->waiting, line, strlen(line));
}

/* O_NONBLOCK would hold for everyone who shares the pipe. A pipe that polls as writable has room
 * for PIPE_BUF bytes. */
static void flush(struct log_output *output, int patience_ms)
{
    struct bytes *waiting = &output->waiting;

    while (waiting->len && poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, patience_ms) > 0) {
        ssize_t written = write(output->terminal_fd ? output->terminal_fd : STDERR_FILENO,
                                waiting->items, MIN(waiting->len, PIPE_BUF));

        if (written < 0 && (errno == EAGAIN || errno == EINTR))
            break;

        size_t done = written > 0 ? (size_t)written : waiting->len; /* nobody will read it */

        memmove(waiting->items, waiting->items + done, waiting->len -= done);
        if (!waiting->len && output->dropped_lines) {
            AUTO_FREE char *text = xasprintf(
                "lines that were dropped while stderr was full: %" PRIu64, output->dropped_lines);

            output->dropped_lines = 0;
            queue_line(output, "warning", text);
        }
    }
    if (!waiting->len)
        VEC_FREE(waiting);
    else if (output->retry)
        loop_arm(output->retry, RETRY_PERIOD_NS);
}

static void on_retry(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    flush(context, 0);
}

void log_output_attach(struct log_output *output, struct event_base *loop)
{
    /* A terminal polls as writable with room for one byte, so it gets a descriptor of our own. */
    int fd = isatty(STDERR_FILENO)
                 ? open("/proc/self/fd/2", O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
                 : -1;

    output->terminal_fd = MAX(fd, 0);
    output->retry = evtimer_new(loop, on_retry, output);
}

void log_output_close(struct log_output *output)
{
    loop_release_event(&output->retry);
    flush(output, CLOSE_PATIENCE_MS);
    if (output->terminal_fd)
        close(output->terminal_fd);
    VEC_FREE(&output->waiting);
}

void log_output_add(struct log_output *output, const char *level, const char *text)
{
    if (output->dropped_lines || output->waiting.len > WAITING_MAX_BYTES)
        output->dropped_lines++;
    else
        queue_line(output, level, text);
    flush(output, 0);
}
