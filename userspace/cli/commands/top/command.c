/* `top`: sample, and show each period as it ends, on a live screen or as a plain table.
 *
 * The run ends as that of `record` does, or with a key. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/loop.h"
#include "cli/commands.h"
#include "cli/commands/top/options.h"
#include "cli/commands/top/screen.h"
#include "cli/run/child_end.h"
#include "cli/run/run_watch.h"
#include "cli/run/summary.h"
#include "session/session.h"

struct run {
    struct top_options *options;
    struct signals signals;
    struct child child;
    struct child_end child_end;
    struct top_view view;
    struct top_status status;
    struct top_screen *screen; /* NULL where the tables are plain */

    struct event_base *loop;
    struct session_config session_config;
    struct session *session;
    struct run_watch watch;
    struct event *period_timer;
    struct event *end_timer;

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
    loop_arm(run->period_timer, run->options->interval_ns);
}

static void print_table(struct run *run)
{
    AUTO_BYTES struct bytes text = {0};

    top_draw_plain(&run->view, &run->status, run->options->max_rows, &text);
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
    rewrite_profile(profile, &run->options->symbols.rewrite);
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
        run->end_ns && clock_ns(CLOCK_MONOTONIC) + run->options->interval_ns / 4 > run->end_ns;

    (void)fd, (void)what;
    if (run->screen && !top_screen_is_shown(run->screen))
        top_screen_paint(run->screen); /* no signal tells a running job of `fg` */
    else if (run->is_sampling && !run->profiles_owed && !is_near_end)
        cut(run);
}

static void on_signals(void *context, struct signal_batch batch)
{
    struct run *run = context;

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
    struct notice_sink console = console_sink(&run->options->call.console);

    if (!run->screen)
        notice(&console, level, "%s", line);
    else if (level == NOTICE_WARNING || run->options->call.console.verbose)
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

    struct error *error = child_fork(run->options->command, &run->options->capture.user,
                                     capture_options_preload(&run->options->capture), &run->signals,
                                     true, &run->child);

    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        if (saved_fds[fd] >= 0)
            dup2(saved_fds[fd], fd);
        fd_close(&saved_fds[fd]);
    }
    return error;
}

static struct error *prepare(struct run *run)
{
    struct top_options *options = run->options;
    bool is_live = !options->is_plain && top_terminal_is_usable();
    const struct top_screen_config screen = {
        &run->view, &run->status, console_sink(&options->call.console), follow_view, run};

    struct notice_sink notices = console_sink(&options->call.console);

    TRY(symbol_options_prepare(&options->symbols));
    TRY(capture_options_resolve(&options->capture, &options->symbols.debug, &notices));
    if (options->command)
        TRY(is_live ? fork_off_the_terminal(run)
                    : child_fork(options->command, &options->capture.user,
                                 capture_options_preload(&options->capture), &run->signals, true,
                                 &run->child));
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

    run->period_timer = event_new(run->loop, -1, EV_PERSIST, on_period, run);
    run->end_timer = evtimer_new(run->loop, on_end_timer, run);
    run->watch =
        (struct run_watch){&run->signals, on_signals, on_work_done, on_work_done, .context = run};
    run_watch_start(&run->watch, run->loop, target, &run->child);
    if (target->follows_command)
        session_follow(run->session, child_pid);
    session_resume(run->session);
    run->is_sampling = true;
    loop_arm(run->period_timer, run->options->interval_ns);
    if (run->options->duration_ns) {
        run->end_ns = clock_ns(CLOCK_MONOTONIC) + run->options->duration_ns;
        loop_arm(run->end_timer, run->options->duration_ns);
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
    summary_warn_of_losses(&run->options->call.console, &run->options->capture.config,
                           &run->status.stats);
    session_free(TAKE(run->session));
    if (run->write_errno && run->write_errno != EPIPE)
        return error_errno(run->write_errno, "cannot write to stdout");
    return NULL;
}

static struct error *top(struct run *run)
{
    struct call *call = &run->options->call;
    struct error *error = prepare(run);

    if (error) {
        child_cancel(&run->child);
        return error;
    }
    begin(run);
    TRY(child_end_release(&run->child, &call->status));
    TRY(show(run));
    call->status = child_end_wait(&run->child_end, &run->child, run->loop, &call->console);
    return NULL;
}

static void run_free(struct run *run)
{
    top_screen_free(TAKE(run->screen));
    session_free(run->session);
    run_watch_free(&run->watch);
    loop_release_event(&run->period_timer);
    loop_release_event(&run->end_timer);
    loop_release(&run->loop);
    fd_close(&run->signals.fd);
    top_view_free(&run->view);
}

static struct error *run_top(void *context)
{
    struct top_options *options = context;
    AUTO(run_free) struct run run = {.options = options};

    TRY(signals_take(&run.signals));
    return top(&run);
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
    .takes_program = true,
    .options_size = sizeof(struct top_options),
    .set_defaults = top_options_set_defaults,
    .check = top_options_check,
    .run = run_top,
    .release = top_options_release,
};
