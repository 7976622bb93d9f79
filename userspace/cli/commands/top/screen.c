#include "cli/commands/top/screen.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/loop.h"

#define ESCAPE_PATIENCE_NS (50 * NS_PER_MS)
#define MAX_HELD_NOTICES 200

struct held_notice {
    enum notice_level level;
    char *line;
};

struct top_screen {
    struct top_screen_config config;
    struct top_terminal terminal;
    sigset_t signals;
    int signal_fd;
    struct event *signal_event;
    struct event *input_event;
    struct event *escape_timer;
    VEC(struct held_notice) held;
    size_t dropped_notices;
};

static void take_terminal(struct top_screen *screen)
{
    if (top_terminal_take(&screen->terminal))
        event_add(screen->input_event, NULL);
    else
        event_del(screen->input_event);
    screen->config.on_change(screen->config.context);
}

void top_screen_paint(struct top_screen *screen)
{
    AUTO_BYTES struct bytes frame = {0};

    if (!screen->terminal.is_taken)
        take_terminal(screen);
    if (!screen->terminal.is_taken)
        return;
    top_draw_frame(screen->config.view, screen->config.status, top_terminal_size(), &frame);
    top_terminal_write(bytes_span(&frame));
}

static void press_keys(struct top_screen *screen, bool has_waited)
{
    for (int key; (key = top_terminal_next_key(&screen->terminal, has_waited)) != KEY_NONE;) {
        screen->config.status->warning = NULL;
        top_view_press(screen->config.view, key);
    }
    if (screen->terminal.input_len)
        loop_arm(screen->escape_timer, ESCAPE_PATIENCE_NS);
    else
        event_del(screen->escape_timer);
    screen->config.on_change(screen->config.context);
    top_screen_paint(screen);
}

static void on_input(evutil_socket_t fd, short what, void *context)
{
    struct top_screen *screen = context;

    (void)fd, (void)what;
    if (!top_terminal_read(&screen->terminal)) {
        event_del(screen->input_event);
        screen->config.view->wants_to_quit = true;
    }
    press_keys(screen, false);
}

static void on_escape_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    press_keys(context, true);
}

/* Returns once the job goes on. */
static void suspend(struct top_screen *screen)
{
    sigset_t stop;

    top_terminal_give_back(&screen->terminal);
    screen->config.on_change(screen->config.context);
    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    raise(SIGTSTP);
    sigprocmask(SIG_UNBLOCK, &stop, NULL);
    sigprocmask(SIG_BLOCK, &stop, NULL);
}

static void on_signal(evutil_socket_t fd, short what, void *context)
{
    struct top_screen *screen = context;
    struct signalfd_siginfo info;

    (void)what;
    if (read(fd, &info, sizeof(info)) != sizeof(info))
        return;
    if (info.ssi_signo == SIGTSTP)
        suspend(screen);
    if (info.ssi_signo != SIGWINCH)
        take_terminal(screen);
    top_screen_paint(screen);
}

struct error *top_screen_open(struct event_base *loop, const struct top_screen_config *config,
                              struct top_screen **out)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGWINCH);
    sigaddset(&signals, SIGTSTP);
    sigaddset(&signals, SIGCONT);

    int fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);

    if (fd < 0)
        return error_errno(errno, "cannot watch for signals");
    sigprocmask(SIG_BLOCK, &signals, NULL);

    struct top_screen *screen = xcalloc(1, sizeof(*screen));

    *screen = (struct top_screen){
        .config = *config,
        .signals = signals,
        .signal_fd = fd,
        .signal_event = event_new(loop, fd, EV_READ | EV_PERSIST, on_signal, screen),
        .input_event = event_new(loop, STDIN_FILENO, EV_READ | EV_PERSIST, on_input, screen),
        .escape_timer = evtimer_new(loop, on_escape_timer, screen),
    };
    event_add(screen->signal_event, NULL);
    *out = screen;
    return NULL;
}

void top_screen_free(struct top_screen *screen)
{
    if (!screen)
        return;
    top_terminal_give_back(&screen->terminal);
    loop_release_event(&screen->signal_event);
    loop_release_event(&screen->input_event);
    loop_release_event(&screen->escape_timer);
    fd_close(&screen->signal_fd);
    sigprocmask(SIG_UNBLOCK, &screen->signals, NULL);
    screen->config.status->warning = NULL;
    VEC_FOR_EACH(held, &screen->held) {
        notice(&screen->config.notices, held->level, "%s", held->line);
        free(held->line);
    }
    if (screen->dropped_notices)
        notice(&screen->config.notices, NOTICE_WARNING,
               "%zu more messages were left out; --plain shows all", screen->dropped_notices);
    VEC_FREE(&screen->held);
    free(screen);
}

bool top_screen_is_shown(const struct top_screen *screen)
{
    return screen->terminal.is_taken;
}

void top_screen_hold_notice(struct top_screen *screen, enum notice_level level, const char *line)
{
    if (screen->held.len >= MAX_HELD_NOTICES) {
        screen->dropped_notices++;
        return;
    }

    char *copy = xstrdup(line);

    VEC_PUSH(&screen->held, {level, copy});
    if (level == NOTICE_WARNING)
        screen->config.status->warning = copy;
}
