/* `record`: sample, then write.
 *
 * The run ends with the first of: its duration, its named targets, its command, a signal. Then the
 * last profile is named and written, and only then do we wait for the command. */
#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/loop.h"
#include "capture/capture.h"
#include "capture/mode.h"
#include "cli/commands.h"
#include "cli/run/child_end.h"
#include "cli/run/oom_victims.h"
#include "cli/run/record_options.h"
#include "cli/run/run_stats.h"
#include "cli/run/run_watch.h"
#include "cli/run/signals.h"
#include "cli/run/summary.h"
#include "profile/probes.h"
#include "session/session.h"

#define PROGRESS_PERIOD_NS (250 * NS_PER_MS)
#define NEVER UINT64_MAX

struct run {
    struct record_options *options;
    struct signals signals;
    struct child child;
    struct run_stats stats;
    uint64_t earlier_cpu_ns; /* exec keeps the count of the program that we were before */

    struct event_base *loop;
    struct session_config session_config;
    struct session *session;
    struct run_watch watch;
    struct event *deadline_timer;
    struct event *progress_timer;

    uint64_t began_ns; /* these three are CLOCK_MONOTONIC */
    uint64_t next_cut_ns;
    uint64_t end_ns;
    size_t profiles_owed;
    struct profile *last_profile;
    bool is_paused;
    bool is_stopped;
    bool write_failed;
    struct child_end child_end;
    struct oom_victims oom_victims;
};

static void stop(struct run *run)
{
    if (run->is_stopped)
        return;
    run->is_stopped = true;
    event_del(run->deadline_timer);
    event_del(run->progress_timer);
    run->profiles_owed++;
    session_stop(run->session);
    run->oom_victims.profiles_closed++;
}

static void on_work_done(void *context)
{
    struct run *run = context;

    if (run->is_stopped)
        return;
    stop(run);
    child_end_dismiss(&run->child_end, &run->child);
}

static void on_profile(void *context, struct profile *profile)
{
    struct run *run = context;
    const struct probe_config *probe = &run->options->capture.config.probe;

    probes_label(profile, probe->text, probe->argument);
    rewrite_profile(profile, &run->options->symbols.rewrite);
    run->write_failed |=
        !outputs_write(&run->options->outputs, profile, &run->options->call.console);
    oom_victims_tell(&run->oom_victims, profile, &run->options->outputs,
                     &run->options->call.console);
    if (!--run->profiles_owed && run->is_stopped)
        run->last_profile = profile;
    else
        profile_free(profile);
}

static void on_oom_kill(void *context, uint32_t pid, const char *comm)
{
    oom_victims_add(&((struct run *)context)->oom_victims, pid, comm);
}

static void arm_deadline(struct run *run)
{
    uint64_t deadline_ns = MIN(run->next_cut_ns, run->end_ns);
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

    if (deadline_ns != NEVER)
        loop_arm(run->deadline_timer, deadline_ns > now_ns ? deadline_ns - now_ns : 0);
}

/* Periods are counted from the beginning, so they cannot drift. Those that passed while we could
 * not run become one long period instead of a burst of empty ones. */
static void on_deadline(evutil_socket_t fd, short what, void *context)
{
    struct run *run = context;
    uint64_t interval_ns = run->options->time.interval_ns;
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);

    (void)fd, (void)what;
    if (now_ns >= run->end_ns) {
        on_work_done(run);
        return;
    }
    if (now_ns >= run->next_cut_ns) {
        run->next_cut_ns = now_ns + interval_ns - (now_ns - run->began_ns) % interval_ns;
        run->profiles_owed++;
        session_cut(run->session);
        run->oom_victims.profiles_closed++;
    }
    arm_deadline(run);
}

static void on_progress(evutil_socket_t fd, short what, void *context)
{
    struct run *run = context;
    struct session_stats stats;

    (void)fd, (void)what;
    session_read_stats(run->session, &stats);
    summary_progress(run->options, &stats, clock_ns(CLOCK_MONOTONIC) - run->began_ns,
                     run->is_paused);
}

static void set_paused(struct run *run, bool paused)
{
    if (run->is_stopped || paused == run->is_paused)
        return;
    run->is_paused = paused;
    if (paused)
        session_pause(run->session);
    else
        session_resume(run->session);
}

static void on_signals(void *context, struct signal_batch batch)
{
    struct run *run = context;

    /* Pending signals have no order. Two opposite ones most likely switched there and back. */
    if (batch.pause != batch.resume)
        set_paused(run, batch.pause);
    if (!batch.end_signal)
        return;
    if (!run->is_stopped)
        run->child_end.signal = batch.end_signal;
    stop(run);
    child_end_pass_signal(&run->child, batch);
}

static struct error *prepare(struct run *run)
{
    struct record_options *options = run->options;
    bool stdout_is_data = outputs_use_stdout(&options->outputs) ||
                          (options->stats_path && path_is_stdout(options->stats_path));

    TRY(symbol_options_prepare(&options->symbols));
    TRY(outputs_check_paths(&options->outputs));
    if (options->stats_path)
        TRY(output_file_check(options->stats_path));
    if (options->command)
        TRY(child_fork(options->command, &options->capture.user,
                       capture_options_preload(&options->capture), &run->signals, stdout_is_data,
                       &run->child));
    struct notice_sink notices = console_sink(&options->call.console);

    TRY(capture_options_resolve(&options->capture, &options->symbols.debug, &notices));
    TRY(record_options_check_sample_type(options));
    TRY(loop_new(&run->loop));
    run->session_config = (struct session_config){
        .capture = options->capture.config,
        .debug = options->symbols.debug,
        .notices = notices,
        .on_profile = on_profile,
        .on_oom_kill = on_oom_kill,
        .context = run,
    };
    TRY(session_open(run->loop, &run->session_config, &run->session));
    session_await_runtimes(run->session, options->command);
    return NULL;
}

static void begin(struct run *run)
{
    const struct time_options *time = &run->options->time;
    bool follows_command = run->session_config.capture.target.follows_command;

    run->watch =
        (struct run_watch){&run->signals, on_signals, on_work_done, on_work_done, .context = run};
    run_watch_start(&run->watch, run->loop, &run->session_config.capture.target, &run->child);
    summary_announce(run->options);
    if (follows_command)
        session_follow(run->session, (uint32_t)run->child.pid);
    run->is_paused = true;
    set_paused(run, time->paused);

    run->began_ns = clock_ns(CLOCK_MONOTONIC);
    run->end_ns = time->duration_ns ? run->began_ns + time->duration_ns : NEVER;
    run->next_cut_ns = time->interval_ns ? run->began_ns + time->interval_ns : NEVER;
    run->deadline_timer = evtimer_new(run->loop, on_deadline, run);
    arm_deadline(run);

    /* A command under study has the terminal to itself. */
    run->progress_timer = event_new(run->loop, -1, EV_PERSIST, on_progress, run);
    if (console_is_watched(&run->options->call.console) && !follows_command)
        loop_arm(run->progress_timer, PROGRESS_PERIOD_NS);
}

static void close_session(struct run *run)
{
    if (run->session)
        session_free(TAKE(run->session));
}

static void report(struct run *run)
{
    struct record_options *options = run->options;

    session_read_stats(run->session, &run->stats.session);
    summary_print(options, &run->stats.session, run->last_profile);
    close_session(run);
    if (!options->stats_path)
        return;

    /* The workers have been reaped and the command has not, so this is our cost alone. */
    run->stats.cpu_ns = run_stats_read_cpu_ns() - run->earlier_cpu_ns;
    run->stats.peak_rss_bytes = run_stats_read_peak_rss_bytes();
    run->stats.frequency_hz = capture_rate_hz(&options->capture.config);
    run->stats.measures = capture_measures(&options->capture.config);
    signals_begin_blocking_write();

    struct error *error = run_stats_write(&run->stats, options->stats_path);

    signals_end_blocking_write();
    if (error) {
        console_fail(&options->call.console, STATUS_FAILED, error);
        run->write_failed = true;
    }
}

static struct error *record(struct run *run)
{
    struct call *call = &run->options->call;
    struct error *error = prepare(run);

    if (error) {
        child_cancel(&run->child);
        return error;
    }
    begin(run);
    TRY(child_end_release(&run->child, &call->status));
    while (!run->last_profile) {
        if (event_base_loop(run->loop, EVLOOP_ONCE) < 0)
            return error_errno(errno, "the event loop failed");
    }
    report(run);
    call->status = child_end_wait(&run->child_end, &run->child, run->loop, &call->console);
    if (run->write_failed)
        call->status = STATUS_FAILED;
    return NULL;
}

static void run_free(struct run *run)
{
    close_session(run);
    profile_release(&run->last_profile);
    oom_victims_free(&run->oom_victims);
    run_watch_free(&run->watch);
    loop_release_event(&run->deadline_timer);
    loop_release_event(&run->progress_timer);
    loop_release(&run->loop);
    fd_close(&run->signals.fd);
}

static struct error *run_record(void *context)
{
    struct record_options *options = context;
    AUTO(run_free) struct run run = {.options = options};

    TRY(signals_take(&run.signals));
    run.stats.start_ns = clock_ns(CLOCK_MONOTONIC);
    run.earlier_cpu_ns = run_stats_read_cpu_ns();
    return record(&run);
}

/* In `cbpfprof -q report` the flag has made `record` the command. */
static struct error *check(void *options)
{
    const struct arguments *arguments = &((struct call *)options)->arguments;

    for (size_t i = 0; arguments->words.len && commands[i]; i++) {
        if (!strcmp(arguments->words.items[0], commands[i]->name))
            return error_new("unexpected argument '%s': a command comes before its flags, and -- "
                             "before a program to run",
                             commands[i]->name);
    }
    return record_options_check(options);
}

static const struct example examples[] = {
    {"sudo cbpfprof --duration 30 --pprof out.pb.gz", "Every process, for 30 seconds"},
    {"sudo cbpfprof -p 1234 -F 997 -o app.folded", "One process, until Ctrl-C or until it ends"},
    {"sudo cbpfprof -- make -j8", "A command and all that it starts, into cbpfprof.pb.gz"},
    {"sudo cbpfprof --heap -d 60 -p 1234", "Who allocates memory for a minute, and still holds it"},
    {"sudo cbpfprof --interval 1m --pprof 'cpu-%H%M.pb.gz'", "A file each minute"},
    {"cbpfprof view out.pb.gz", "Look at the result; go tool pprof opens it too"},
    {0},
};

const struct command record_command = {
    .name = "record",
    .summary = "Sample stacks, then write a profile.",
    .usage = "[FLAGS] [-- COMMAND [ARG...]]",
    .flags = record_flags,
    .examples = examples,
    .takes_program = true,
    .options_size = sizeof(struct record_options),
    .set_defaults = record_options_set_defaults,
    .check = check,
    .run = run_record,
    .release = record_options_release,
};
