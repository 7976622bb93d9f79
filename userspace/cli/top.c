/* `top`: sample, and show each period as it ends, on a live screen or as a plain table.
 *
 * The run ends as that of `record` does, or with a key. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "cli/child_end.h"
#include "cli/command.h"
#include "cli/exit_watch.h"
#include "cli/loop.h"
#include "cli/summary.h"
#include "cli/top_options.h"
#include "cli/top_screen.h"
#include "session/session.h"

struct run {
    struct top_options options;
    struct signals signals;
    struct child child;
    struct child_end child_end;
    struct top_view view;
    struct top_status status;
    struct top_screen *screen; /* NULL where the tables are plain */

    struct event_base *loop;
    struct session_config session_config;
    struct session *session;
    struct event *signal_event;
    struct event *period_timer;
    struct event *end_timer;
    struct exit_watch *target_watch;
    struct exit_watch *command_watch;

    uint64_t end_ns; /* CLOCK_MONOTONIC; 0 without a duration */
    size_t profiles_owed;
    size_t profiles_to_skip; /* the first of those owed: a pause is part of their time */
    bool is_sampling;
    bool is_stopped;
    bool is_abandoned; /* nobody wants the last table */
    int write_errno;
};

static void cut(struct run *run)
{
    run->profiles_owed++;
    session_cut(run->session);
}

static void stop(struct run *run)
{
    if (run->is_stopped)
        return;
    run->is_stopped = true;
    event_del(run->period_timer);
    event_del(run->end_timer);
    run->profiles_owed++;
    session_stop(run->session);
}

static void on_work_done(void *context)
{
    struct run *run = context;

    if (run->is_stopped)
        return;
    stop(run);
    child_end_dismiss(&run->child_end, &run->child);
}

static void on_end_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    on_work_done(context);
}

/* Samples only while somebody can see the result. */
static void follow_view(void *context)
{
    struct run *run = context;
    bool is_wanted = !run->view.is_paused && (!run->screen || top_screen_is_shown(run->screen));

    if (run->view.wants_to_quit) {
        run->is_abandoned = true;
        on_work_done(run);
    }
    if (run->is_stopped || is_wanted == run->is_sampling)
        return;
    run->is_sampling = is_wanted;
    if (!is_wanted) {
        session_pause(run->session);
        return;
    }
    cut(run);
    run->profiles_to_skip = run->profiles_owed;
    session_resume(run->session);
    loop_arm(run->period_timer, run->options.interval_ns);
}

static void print_table(struct run *run)
{
    AUTO_BYTES struct bytes text = {0};

    top_draw_plain(&run->view, &run->status, run->options.max_rows, &text);
    signals_begin_blocking_write();
    run->write_errno = top_terminal_write(bytes_span(&text));
    signals_end_blocking_write();
    if (run->write_errno) {
        run->is_abandoned = true;
        on_work_done(run);
    }
}

static void on_profile(void *context, struct profile *owned)
{
    struct run *run = context;
    AUTO_PROFILE struct profile *profile = owned;

    run->profiles_owed--;
    if (run->profiles_to_skip) {
        run->profiles_to_skip--;
        return;
    }
    if (!run->is_sampling || run->is_abandoned)
        return;
    rewrite_profile(profile, &run->options.symbols.rewrite);
    session_read_stats(run->session, &run->status.stats);
    if (!run->screen)
        top_history_free(&run->view.history);
    top_view_add(&run->view, TAKE(profile));
    if (run->screen)
        top_screen_paint(run->screen);
    else
        print_table(run);
}

/* A period grows longer while the one before waits for its names, and takes in what would be left
 * as a sliver at the end. */
static void on_period(evutil_socket_t fd, short what, void *context)
{
    struct run *run = context;
    bool is_near_end =
        run->end_ns && clock_ns(CLOCK_MONOTONIC) + run->options.interval_ns / 4 > run->end_ns;

    (void)fd, (void)what;
    if (run->screen && !top_screen_is_shown(run->screen))
        top_screen_paint(run->screen); /* no signal tells a running job of `fg` */
    else if (run->is_sampling && !run->profiles_owed && !is_near_end)
        cut(run);
}

static void on_signals(evutil_socket_t fd, short what, void *context)
{
    struct run *run = context;
    struct signal_batch batch = signals_read(&run->signals);

    (void)fd, (void)what;
    if (batch.pause != batch.resume) {
        run->view.is_paused = batch.pause;
        follow_view(run);
        if (run->screen)
            top_screen_paint(run->screen);
    }
    if (!batch.end_signal)
        return;
    if (!run->is_stopped)
        run->child_end.signal = batch.end_signal;
    run->is_abandoned |= run->screen || run->is_stopped;
    stop(run);
    child_end_pass_signal(&run->child, batch);
}

static void receive_notice(void *context, enum notice_level level, const char *line)
{
    struct run *run = context;
    struct notice_sink console = console_sink(&run->options.console);

    if (!run->screen)
        notice(&console, level, "%s", line);
    else if (level == NOTICE_WARNING || run->options.console.verbose)
        top_screen_hold_notice(run->screen, level, line);
}

/* The command gets /dev/null in place of the terminal, where it would take keys and spoil rows. */
static struct error *fork_off_the_terminal(struct run *run)
{
    AUTO_FD int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    int saved_fds[STDERR_FILENO + 1];

    if (null_fd < 0)
        return error_errno(errno, "cannot open /dev/null");
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        saved_fds[fd] = isatty(fd) ? fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : -1;
        if (saved_fds[fd] >= 0)
            dup2(null_fd, fd);
    }

    struct error *error = child_fork(run->options.command, &run->signals, true, &run->child);

    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        if (saved_fds[fd] >= 0)
            dup2(saved_fds[fd], fd);
        fd_close(&saved_fds[fd]);
    }
    return error;
}

static struct error *prepare(struct run *run)
{
    struct top_options *options = &run->options;
    bool is_live = !options->is_plain && top_terminal_is_usable();
    const struct top_screen_config screen = {&run->view, &run->status,
                                             console_sink(&options->console), follow_view, run};

    struct notice_sink notices = console_sink(&options->console);

    TRY(symbol_options_prepare(&options->symbols));
    TRY(capture_options_resolve(&options->capture, &options->symbols.debug, &notices));
    if (options->command)
        TRY(is_live ? fork_off_the_terminal(run)
                    : child_fork(options->command, &run->signals, true, &run->child));
    TRY(loop_new(&run->loop));
    top_view_init(&run->view, options->kind, options->order, options->filter);
    run->status.capture = &options->capture.config;
    run->session_config = (struct session_config){
        .capture = options->capture.config,
        .debug = options->symbols.debug,
        .notices = {receive_notice, run},
        .is_continuous = true,
        .insists_on_dwarf = options->reads_dwarf,
        .on_profile = on_profile,
        .context = run,
    };
    TRY(session_open(run->loop, &run->session_config, &run->session));
    session_await_runtimes(run->session, options->command);
    return is_live ? top_screen_open(run->loop, &screen, &run->screen) : NULL;
}

static void begin(struct run *run)
{
    const struct capture_target *target = &run->session_config.capture.target;
    uint32_t child_pid = (uint32_t)run->child.pid;

    run->signal_event =
        event_new(run->loop, run->signals.fd, EV_READ | EV_PERSIST, on_signals, run);
    run->period_timer = event_new(run->loop, -1, EV_PERSIST, on_period, run);
    run->end_timer = evtimer_new(run->loop, on_end_timer, run);
    event_add(run->signal_event, NULL);
    if (target->pids.len || target->tids.len)
        run->target_watch =
            exit_watch_new(run->loop, &target->pids, &target->tids, on_work_done, run);
    if (child_pid)
        run->command_watch = exit_watch_new(run->loop, &(struct id_list){&child_pid, 1, 1},
                                            &(struct id_list){0}, on_work_done, run);
    if (target->follows_command)
        session_follow(run->session, child_pid);
    session_resume(run->session);
    run->is_sampling = true;
    loop_arm(run->period_timer, run->options.interval_ns);
    if (run->options.duration_ns) {
        run->end_ns = clock_ns(CLOCK_MONOTONIC) + run->options.duration_ns;
        loop_arm(run->end_timer, run->options.duration_ns);
    }
}

static struct error *show(struct run *run)
{
    if (run->screen)
        top_screen_paint(run->screen);
    while (!run->is_stopped || (run->profiles_owed && !run->is_abandoned)) {
        if (event_base_loop(run->loop, EVLOOP_ONCE) < 0)
            return error_errno(errno, "the event loop failed");
    }
    session_read_stats(run->session, &run->status.stats);
    if (run->screen) {
        top_screen_free(TAKE(run->screen));
        /* A run that ends by itself would otherwise take its result away with it. */
        if (!run->is_abandoned)
            print_table(run);
    }
    summary_warn_of_losses(&run->options.console, &run->options.capture.config, &run->status.stats);
    session_free(TAKE(run->session));
    if (run->write_errno && run->write_errno != EPIPE)
        return error_errno(run->write_errno, "cannot write to stdout");
    return NULL;
}

static int top(struct run *run)
{
    struct console *console = &run->options.console;
    struct error *error = prepare(run);

    if (error) {
        child_cancel(&run->child);
        return console_fail(console, STATUS_FAILED, error);
    }
    begin(run);
    error = run->child.pid ? child_release(&run->child) : NULL;
    if (error)
        return child_end_unstarted(&run->child, console, error);
    error = show(run);
    top_screen_free(TAKE(run->screen));
    if (error)
        return console_fail(console, STATUS_FAILED, error);
    return child_end_wait(&run->child_end, &run->child, run->loop, console);
}

static void run_free(struct run *run)
{
    top_screen_free(TAKE(run->screen));
    session_free(run->session);
    exit_watch_free(run->target_watch);
    exit_watch_free(run->command_watch);
    loop_release_event(&run->signal_event);
    loop_release_event(&run->period_timer);
    loop_release_event(&run->end_timer);
    loop_release(&run->loop);
    fd_close(&run->signals.fd);
    top_view_free(&run->view);
    top_options_free(&run->options);
}

static int run_top(char **argv)
{
    AUTO(run_free) struct run run = {0};
    struct error *error = signals_take(&run.signals);

    if (error)
        return console_fail(&run.options.console, STATUS_FAILED, error);
    error = top_options_parse(argv, &run.options);
    if (error)
        return console_fail(&run.options.console, STATUS_USAGE, error);
    if (!run.options.wants_help)
        return top(&run);
    command_print_help(&top_command);
    return STATUS_DONE;
}

static const struct example examples[] = {
    {"sudo cbpfprof top", "The busiest functions of every process; ? shows the keys"},
    {"sudo cbpfprof top --by process", "The busiest processes; Enter opens one"},
    {"sudo cbpfprof top -F 997 -- make -j8", "A command and all that it starts"},
    {"sudo cbpfprof top -d 1m --interval 10s -n 5 > top.txt", "Six plain tables of five rows"},
    {0},
};

const struct command top_command = {
    .name = "top",
    .summary = "Show the busiest functions or processes, live.",
    .usage = "[FLAGS] [-- COMMAND [ARG...]]",
    .flags = top_flags,
    .examples = examples,
    .run = run_top,
};
