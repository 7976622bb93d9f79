/* `doctor`: the host's checks, its language runtimes, then a real, short profile of this process
 * alone. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/loop.h"
#include "base/text.h"
#include "cli/commands.h"
#include "host/host.h"
#include "runtime/attached.h"
#include "runtime/survey.h"
#include "session/session.h"

#define TRIAL_FREQUENCY_HZ 499
#define TRIAL_SPIN_NS (100 * NS_PER_MS)
#define TRIAL_MAX_SPINS 20

static const struct flag_use doctor_flags[] = {{&console_flags, offsetof(struct call, console)},
                                               {0}};

/* `fix` is "" where there is none. */
static void print_row(const struct console *console, enum host_verdict verdict, const char *check,
                      const char *state, const char *fix)
{
    static const char *const labels[] = {
        [HOST_OK] = "ok", [HOST_WARN] = "warn", [HOST_FAIL] = "FAIL"};
    AUTO_FREE char *safe_state = text_for_terminal(state);

    if (console->quiet && verdict == HOST_OK)
        return;
    printf("%-5s %-20s %s\n", labels[verdict], check, safe_state);
    if (*fix)
        printf("%-5s %-20s fix: %s\n", "", "", fix);
}

static void print_runtime(const struct console *console, const struct surveyed_runtime *file)
{
    AUTO_FREE char *check = xasprintf("%s runtime", runtimes[file->runtime]->name);
    AUTO_FREE char *title = runtime_title(file->runtime, file->version);
    AUTO_FREE char *use = file->processes ? xasprintf("%zu process%s", file->processes,
                                                      file->processes == 1 ? "" : "es")
                                          : xstrdup("on PATH");
    AUTO_FREE char *state =
        xasprintf("%s in %.300s (%s): %s%s", title, file->path, use,
                  file->refusal ? "not supported, so it gets only native frames: " : "supported",
                  file->refusal ? file->refusal : "");

    print_row(console, file->refusal ? HOST_WARN : HOST_OK, check, state, "");
}

static void print_runtimes(const struct console *console)
{
    AUTO(runtime_survey_free) struct runtime_survey survey = {0};
    AUTO_LOOP struct event_base *loop = NULL;
    AUTO_ERROR struct error *error = loop_new(&loop);

    if (error) /* the trial run says so */
        return;
    runtime_survey_take(loop, getenv("PATH"), &survey);
    VEC_FOR_EACH(file, &survey.files)
        print_runtime(console, file);
    if (!survey.files.len)
        print_row(console, HOST_OK, "runtimes", "none that we know runs here or is on PATH", "");
}

static void on_profile(void *context, struct profile *profile)
{
    profile_free(profile);
    *(bool *)context = true;
}

static void spin(void)
{
    uint64_t end_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + TRIAL_SPIN_NS;

    while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns)
        continue;
}

static struct error *sample_ourselves(struct console *console, struct session_stats *stats)
{
    uint32_t pid = (uint32_t)getpid();
    bool is_done = false;
    const struct session_config config = {
        .capture = {.target.pids = {&pid, 1, 1},
                    .frequency_hz = TRIAL_FREQUENCY_HZ,
                    .verbose = console->verbose},
        .notices = console_sink(console),
        .on_profile = on_profile,
        .context = &is_done,
    };
    AUTO_LOOP struct event_base *loop = NULL;
    struct session *session = NULL;

    TRY(loop_new(&loop));
    TRY(session_open(loop, &config, &session));
    session_resume(session);
    for (int i = 0; i < TRIAL_MAX_SPINS && !stats->samples_taken; i++) {
        spin();
        event_base_loop(loop, EVLOOP_NONBLOCK);
        session_read_stats(session, stats);
    }
    session_stop(session);
    while (!is_done && !event_base_loop(loop, EVLOOP_ONCE))
        continue;
    session_read_stats(session, stats);
    session_free(session);
    if (stats->samples_stored == stats->unsampled)
        return error_new("the sampler loaded, but no sample of this process arrived");
    return NULL;
}

static void print_backend(const struct console *console, bool has_fallen_back,
                          const struct host_facts *facts)
{
    if (!has_fallen_back) {
        print_row(console, HOST_OK, "backend", "bpf", "");
        return;
    }
    print_row(console, HOST_WARN, "backend",
              facts->perf_errno ? "perf: only CPU time, of a command or a process of your own"
                                : "perf: only CPU time",
              "mend the first warning above, for BPF");
}

/* The trial has the last word, since a vendor's kernel may do more than its version says. */
static struct error *examine(void *context)
{
    struct call *call = context;
    struct console *console = &call->console;
    struct host_facts facts;
    struct session_stats stats = {0};

    host_facts_read("", &facts);

    AUTO_ERROR struct error *error = sample_ourselves(console, &stats);
    bool has_fallen_back = !error && !strcmp(stats.backend, "perf");

    for (size_t i = 0; i < host_check_count(); i++) {
        struct host_finding finding = host_check(i, &facts);

        if (has_fallen_back && finding.verdict == HOST_FAIL)
            finding.verdict = HOST_WARN;
        print_row(console, finding.verdict, finding.check, finding.state, finding.fix);
    }
    print_runtimes(console);

    AUTO_ERROR struct error *cause = host_first_failure(&facts);

    if (error) {
        print_row(console, HOST_FAIL, "trial run", error->message,
                  cause ? "" : "`cbpfprof doctor --verbose` shows the kernel's own messages");
        call->status = STATUS_FAILED;
        return NULL;
    }

    AUTO_FREE char *state =
        xasprintf("took %" PRIu64 " samples of this process: sampling works", stats.samples_stored);

    print_backend(console, has_fallen_back, &facts);
    print_row(console, HOST_OK, "trial run", state, "");
    return NULL;
}

static struct error *check_usage(void *call)
{
    const struct arguments *arguments = &((struct call *)call)->arguments;

    return arguments->words.len || arguments->rest ? error_new("doctor takes no arguments") : NULL;
}

static const struct example examples[] = {
    {"sudo cbpfprof doctor", "Check as the user who will record; status 1 if sampling fails"},
    {0},
};

const struct command doctor_command = {
    .name = "doctor",
    .summary = "Check what works on this host, and show how to fix what does not.",
    .usage = "[FLAGS]",
    .flags = doctor_flags,
    .examples = examples,
    .options_size = sizeof(struct call),
    .check = check_usage,
    .run = examine,
};
