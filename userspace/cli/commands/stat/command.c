/* `stat`: count events, once or several times.
 *
 * A run ends as that of `record` does. Its counts are read at once, and shown when its command has
 * ended, since only then does the kernel tell the command's user and system time. */
#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/file.h"
#include "base/loop.h"
#include "capture/target.h"
#include "cli/commands.h"
#include "cli/commands/stat/options.h"
#include "cli/commands/stat/print.h"
#include "cli/outputs.h"
#include "cli/run/child_end.h"
#include "cli/run/run_watch.h"
#include "event/open.h"

struct series {
    struct stat_options *options;
    struct signals signals;
    struct event_specs specs;
    char *target_text;
    int cgroup_fd;
    struct rlimit descriptor_limit; /* as we were started with */
    struct output_file *file;       /* NULL for stdout, where each interval shows at once */
    struct error *write_error;
    struct stat_result result;
    bool is_over;
};

struct run {
    struct series *series;
    struct child child;
    struct child_end child_end;
    struct counters *counters;
    struct count *recent, *totals; /* by event */

    struct event_base *loop;
    struct run_watch watch;
    struct event *interval_timer;
    struct event *end_timer;

    uint64_t began_ns; /* these two are CLOCK_MONOTONIC */
    uint64_t read_ns;
    bool is_stopped;
};

static void show(struct series *series, const struct stat_result *result)
{
    AUTO_BYTES struct bytes text = {0};

    if (series->write_error)
        return;
    (series->options->is_json ? stat_print_json : stat_print_table)(result, series->target_text,
                                                                    &text);
    signals_begin_blocking_write();
    if (series->file)
        output_file_write(series->file, text.items, text.len);
    else
        series->write_error = output_file_save(OUTPUT_STDOUT, text.items, text.len);
    signals_end_blocking_write();
}

static void read_counts(struct run *run)
{
    struct series *series = run->series;
    uint64_t before_ns = run->read_ns;

    run->read_ns = clock_ns(CLOCK_MONOTONIC);
    for (size_t i = 0; i < series->specs.len; i++)
        counters_read(run->counters, i, &run->recent[i], &run->totals[i]);
    if (!series->options->interval_ns)
        return;

    AUTO_STAT_RESULT struct stat_result interval = {.interval_end_ns =
                                                        run->read_ns - run->began_ns};

    stat_result_add(&interval, &series->specs, run->counters, run->recent,
                    run->read_ns - before_ns);
    show(series, &interval);
}

static void stop(struct run *run)
{
    if (run->is_stopped)
        return;
    run->is_stopped = true;
    event_del(run->interval_timer);
    event_del(run->end_timer);
    read_counts(run);
}

static void on_work_done(void *context)
{
    struct run *run = context;

    if (run->is_stopped)
        return;
    stop(run);
    child_end_dismiss(&run->child_end, &run->child);
}

static void on_target_ended(void *context)
{
    struct run *run = context;

    run->series->is_over = true;
    on_work_done(run);
}

static void on_end_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    on_work_done(context);
}

/* The last interval takes in what would be left as a sliver at the end. */
static void on_interval(evutil_socket_t fd, short what, void *context)
{
    struct run *run = context;
    const struct stat_options *options = run->series->options;
    uint64_t elapsed_ns = clock_ns(CLOCK_MONOTONIC) - run->began_ns;

    (void)fd, (void)what;
    if (!options->duration_ns || elapsed_ns + options->interval_ns / 10 < options->duration_ns)
        read_counts(run);
    if (run->series->write_error)
        on_work_done(run);
}

static void on_signals(void *context, struct signal_batch batch)
{
    struct run *run = context;

    if (!batch.end_signal)
        return;
    if (!run->is_stopped)
        run->child_end.signal = batch.end_signal;
    run->series->is_over = true;
    stop(run);
    child_end_pass_signal(&run->child, batch);
}

/* Fails where there is nothing to count. */
static struct error *tell_of_limits(struct run *run)
{
    struct series *series = run->series;
    struct console *console = &series->options->call.console;
    bool has_any = false, is_user_only = false;

    for (size_t i = 0; i < series->specs.len; i++) {
        has_any |= !counters_state(run->counters, i).errnum;
        is_user_only |= counters_state(run->counters, i).is_user_only;
    }
    for (size_t i = 0; i < series->specs.len; i++) {
        int errnum = counters_state(run->counters, i).errnum;
        AUTO_ERROR struct error *error =
            errnum ? event_open_error(&series->specs.items[i], errnum) : NULL;

        if (!has_any)
            return TAKE(error);
        if (error && series->options->event_lists.len)
            console_warn(console, "%s", error->message);
    }
    if (is_user_only)
        console_warn(console,
                     "only user mode is counted (:u), so context switches and migrations read 0; "
                     "use sudo, or `sysctl kernel.perf_event_paranoid=1`");
    return NULL;
}

static struct error *prepare_run(struct run *run)
{
    struct series *series = run->series;
    struct stat_options *options = series->options;
    const struct capture_target *target = &options->capture.config.target;
    struct notice_sink notices = console_sink(&options->call.console);
    rlim_t most = series->descriptor_limit.rlim_max;

    setrlimit(RLIMIT_NOFILE, &series->descriptor_limit);
    if (options->command)
        TRY(child_fork(options->command, &options->capture.user, NULL, &series->signals,
                       options->is_json && !series->file, &run->child));
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){most, most});
    TRY(loop_new(&run->loop));

    uint32_t child_pid = (uint32_t)run->child.pid;
    const struct counter_scope scope = {target->follows_command ? child_pid : 0, &target->pids,
                                        &target->tids, series->cgroup_fd, &target->cpus};

    /* Before the counters, which may take the last descriptors. */
    run->watch = (struct run_watch){&series->signals, on_signals, on_target_ended, on_work_done,
                                    .context = run};
    run_watch_start(&run->watch, run->loop, target, &run->child);
    TRY(counters_open(&series->specs, &scope, &notices, &run->counters));
    run->recent = xcalloc(series->specs.len, sizeof(*run->recent));
    run->totals = xcalloc(series->specs.len, sizeof(*run->totals));
    return series->result.rows.len ? NULL : tell_of_limits(run);
}

static void begin(struct run *run)
{
    struct stat_options *options = run->series->options;

    run->interval_timer = event_new(run->loop, -1, EV_PERSIST, on_interval, run);
    run->end_timer = evtimer_new(run->loop, on_end_timer, run);
    if (!options->command && !options->duration_ns)
        console_say(&options->call.console, "Counting. Ctrl-C ends the run.");
    counters_start(run->counters);
    run->began_ns = run->read_ns = clock_ns(CLOCK_MONOTONIC);
    if (options->interval_ns)
        loop_arm(run->interval_timer, options->interval_ns);
    if (options->duration_ns)
        loop_arm(run->end_timer, options->duration_ns);
}

static void run_free(struct run *run)
{
    counters_release(&run->counters);
    free(run->recent);
    free(run->totals);
    run_watch_free(&run->watch);
    loop_release_event(&run->interval_timer);
    loop_release_event(&run->end_timer);
    loop_release(&run->loop);
}

static double nanoseconds_between(struct timeval from, struct timeval to)
{
    return (double)(to.tv_sec - from.tv_sec) * 1e9 + (double)(to.tv_usec - from.tv_usec) * 1e3;
}

static int finish(struct run *run)
{
    struct series *series = run->series;
    struct stat_result *result = &series->result;
    struct rusage before = {0}, after = {0};

    getrusage(RUSAGE_CHILDREN, &before);

    int status =
        child_end_wait(&run->child_end, &run->child, run->loop, &series->options->call.console);

    getrusage(RUSAGE_CHILDREN, &after);
    series->is_over |= status != STATUS_DONE || run->child.pid;

    /* A run that was cut short would spoil the means of whole ones. */
    if (result->rows.len && (run->child_end.signal || status != STATUS_DONE))
        return status;
    stat_result_add(result, &series->specs, run->counters, run->totals,
                    run->read_ns - run->began_ns);
    if (series->options->capture.config.target.follows_command && !run->child.pid) {
        spread_add(&result->user_ns, nanoseconds_between(before.ru_utime, after.ru_utime));
        spread_add(&result->system_ns, nanoseconds_between(before.ru_stime, after.ru_stime));
    }
    return status;
}

static int run_once(struct series *series)
{
    AUTO(run_free) struct run run = {.series = series};
    struct console *console = &series->options->call.console;
    struct error *error = prepare_run(&run);

    if (error) {
        child_cancel(&run.child);
        return console_fail(console, STATUS_FAILED, error);
    }
    begin(&run);

    int status = STATUS_FAILED;

    if ((error = child_end_release(&run.child, &status)))
        return console_fail(console, status, error);
    while (!run.is_stopped) {
        if (event_base_loop(run.loop, EVLOOP_ONCE) < 0)
            return console_fail(console, STATUS_FAILED,
                                error_errno(errno, "the event loop failed"));
    }
    return finish(&run);
}

static struct error *prepare(struct series *series)
{
    const struct stat_options *options = series->options;
    const struct capture_target *target = &options->capture.config.target;
    struct error *error = NULL;

    TRY(target_check(target));
    if (target->cgroup_path)
        TRY(target_open_cgroup(target->cgroup_path, &series->cgroup_fd));
    series->target_text = stat_options_target_text(options);
    getrlimit(RLIMIT_NOFILE, &series->descriptor_limit);
    TRY(output_file_check(options->path));
    signals_begin_blocking_write();
    if (!path_is_stdout(options->path))
        error = output_file_open(options->path, false, &series->file);
    signals_end_blocking_write();
    return error;
}

static int count(struct series *series)
{
    struct console *console = &series->options->call.console;
    const struct spread *runs = &series->result.elapsed_ns;
    int status = STATUS_DONE;

    while (status == STATUS_DONE && !series->is_over && runs->len < series->options->repeats)
        status = run_once(series);
    if (!runs->len)
        return status;
    if (runs->len < series->options->repeats)
        console_warn(console, "stopped early: the counts are of %zu of %zu runs", runs->len,
                     series->options->repeats);
    show(series, &series->result);
    signals_begin_blocking_write();
    if (series->file)
        series->write_error = output_file_commit(series->file);
    signals_end_blocking_write();
    if (series->write_error && series->write_error->errnum != EPIPE)
        return console_fail(console, STATUS_FAILED, TAKE(series->write_error));
    return status;
}

static void series_free(struct series *series)
{
    VEC_FREE(&series->result.rows);
    error_release(&series->write_error);
    output_file_release(&series->file);
    free(series->target_text);
    event_specs_free(&series->specs);
    fd_close(&series->cgroup_fd);
    fd_close(&series->signals.fd);
}

static struct error *run_stat(void *context)
{
    struct stat_options *options = context;
    AUTO(series_free) struct series series = {.options = options, .cgroup_fd = -1};

    TRY(signals_take(&series.signals));

    struct error *error = stat_options_events(options, &series.specs);

    if (error)
        return error->errnum ? error : call_blame_usage(&options->call, error);
    TRY(prepare(&series));
    options->call.status = count(&series);
    return NULL;
}

static const struct example examples[] = {
    {"cbpfprof stat -- make -j8", "The usual counters, for a command and all that it starts"},
    {"cbpfprof stat -r 10 -e cycles,instructions -- ./bench", "Ten runs, with their spread"},
    {"sudo cbpfprof stat -p 1234 --interval 1s --json", "A process, each second, as JSON"},
    {"sudo cbpfprof stat -a -d 5", "The whole system, for five seconds"},
    {0},
};

const struct command stat_command = {
    .name = "stat",
    .summary = "Count events in a command, a process or the system.",
    .usage = "[FLAGS] [-- COMMAND [ARG...]]",
    .flags = stat_flags,
    .examples = examples,
    .takes_program = true,
    .options_size = sizeof(struct stat_options),
    .set_defaults = stat_options_set_defaults,
    .check = stat_options_check,
    .run = run_stat,
    .release = stat_options_release,
};
