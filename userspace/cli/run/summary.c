#include "cli/run/summary.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "capture/mode.h"
#include "cli/run/heap_summary.h"
#include "cli/run/missing_names.h"
#include "cli/run/run_stats.h"
#include "cli/shell_quote.h"
#include "profile/namesakes.h"
#include "profile/values.h"
#include "report/amount.h"
#include "report/columns.h"
#include "report/table.h"

#define HOTTEST_COUNT 8
#define NAME_MAX_WIDTH 103

#define REASON_TEXT(name, key, text) text,
static const char *const loss_texts[] = {LOSS_REASONS(REASON_TEXT)};
static const char *const truncation_texts[] = {TRUNCATION_REASONS(REASON_TEXT)};

static double seconds(uint64_t ns)
{
    return (double)ns / (double)NS_PER_SECOND;
}

static double percent(double part, double whole)
{
    return whole > 0 ? 100 * part / whole : 0;
}

static const char *plural(uint64_t count, const char *ending)
{
    return count == 1 ? "" : ending;
}

static const char *sample_noun(const struct capture_config *config)
{
    return config->probe.text ? "hit" : "sample";
}

void summary_announce(struct record_options *options)
{
    const struct capture_config *config = &options->capture.config;
    AUTO_FREE char *mode = capture_mode_text(config);

    if (options->time.paused)
        console_say(&options->call.console,
                    "Paused. `kill -USR1 %d` starts sampling, -USR2 pauses it.", getpid());
    else
        console_say(&options->call.console, "%s %s. Ctrl-C ends the run.",
                    capture_has_mode(config) ? "Recording" : "Sampling at", mode);
    if (options->capture.user.name && !options->capture.wanted_user)
        console_tell(&options->call.console, "The command runs as %s; --user names another user.",
                     options->capture.user.name);
}

void summary_progress(struct record_options *options, const struct session_stats *stats,
                      uint64_t elapsed_ns, bool is_paused)
{
    uint64_t duration_ns = options->time.duration_ns;
    uint64_t lost = run_stats_lost(stats);
    AUTO_FREE char *of = duration_ns ? xasprintf(" of %g", seconds(duration_ns)) : NULL;
    AUTO_FREE char *losses = lost ? xasprintf(", %" PRIu64 " lost", lost) : NULL;
    AUTO_FREE char *line = xasprintf(
        "%.1f%s s: %" PRIu64 " %s%s%s%s", seconds(elapsed_ns), of ? of : "", stats->samples_taken,
        sample_noun(&options->capture.config), plural(stats->samples_taken, "s"),
        losses ? losses : "", is_paused ? " (paused)" : "");

    console_progress(&options->call.console, line);
}

static const char *why_no_samples(const struct record_options *options,
                                  const struct session_stats *stats)
{
    const struct capture_config *config = &options->capture.config;
    const struct capture_target *target = &config->target;

    if (options->time.paused && !stats->sampling_ns)
        return "the run stayed paused; SIGUSR1 starts sampling";
    if (target->follows_command && (target->comm_regex || target->cpus.len))
        return "--comm and --cpu choose among the command's own processes; add -a for all";
    if (config->heap.is_on)
        return heap_config_rate(&config->heap) == 1
                   ? "the target made no allocation that could be seen"
                   : "the target allocated too little during the run; lower --heap-rate";
    if (config->probe.text)
        return "the target never called that function; calls that were inlined cannot be seen";
    if (config->off_cpu.is_on)
        return config->off_cpu.is_wall ? "the target had no thread"
                                       : "no thread of the target was blocked for long enough";
    if (config->event.count)
        return "the target caused too few of those events; --count 1 samples each one";
    if (stats->sampling_ns * config->frequency_hz / 10 < NS_PER_SECOND &&
        stats->sampling_ns < NS_PER_SECOND)
        return "the run was too short for this rate; run longer or raise --freq";
    if (target->comm_regex)
        return "no process that matches --comm used a CPU (names are cut to 15 bytes)";
    if (target->follows_command)
        return "the command hardly used a CPU; add -a to sample every process while it runs";
    return "the target hardly used a CPU, and only running code is sampled";
}

void summary_warn_of_losses(struct console *console, const struct capture_config *config,
                            const struct session_stats *stats)
{
    const char *advice = capture_slowing_advice(config);

    for (size_t i = 0; i < LOSS_REASON_COUNT; i++) {
        if (stats->lost[i])
            console_warn(console, "%" PRIu64 " of %" PRIu64 " samples stand under [lost]: %s",
                         stats->lost[i], stats->samples_taken, loss_texts[i]);
    }
    heap_summary_warn(console, stats);
    if (stats->times_lost)
        console_warn(console,
                     "the timeline lacks %" PRIu64 " of %" PRIu64
                     " samples: the ring buffer had no room for their times; %s",
                     stats->times_lost, stats->samples_taken, advice);
    if (stats->times_over_limit)
        console_warn(console,
                     "the timeline lacks %" PRIu64 " of %" PRIu64
                     " samples: it reached its size limit; use --interval, or %s",
                     stats->times_over_limit, stats->samples_taken, advice);
    if (stats->throttle_events)
        console_warn(console,
                     "the kernel held the sampling rate down %" PRIu64 " time%s, so counts are too "
                     "low: %s, or raise kernel.perf_event_max_sample_rate",
                     stats->throttle_events, plural(stats->throttle_events, "s"),
                     config->off_cpu.is_wall ? "lower --freq" : advice);
    if (stats->process_events_lost)
        console_warn(console,
                     "missed %" PRIu64 " process event%s, so short-lived processes may lack names",
                     stats->process_events_lost, plural(stats->process_events_lost, "s"));
}

static void print_counts(struct console *console, const char *noun,
                         const struct session_stats *stats)
{
    console_say(console,
                "%" PRIu64 " %s%s of %" PRIu64 " process%s in %.1f s: %.1f%% whole stacks, "
                "%" PRIu64 " lost",
                stats->samples_taken, noun, plural(stats->samples_taken, "s"), stats->processes,
                plural(stats->processes, "es"), seconds(stats->sampling_ns),
                100 * run_stats_whole_share(stats), run_stats_lost(stats));
    for (size_t i = 0; i < TRUNCATION_REASON_COUNT; i++) {
        if (stats->truncated[i])
            console_say(console, "  %5.1f%% truncated: %s",
                        percent((double)stats->truncated[i], (double)stats->samples_stored),
                        truncation_texts[i]);
    }
    if (stats->runtime_frames_unnamed)
        console_say(console,
                    "  %" PRIu64 " of %" PRIu64
                    " frames of language runtimes have no name: their code was freed or moved, or "
                    "their process ended, before it was read",
                    stats->runtime_frames_unnamed, stats->runtime_frames);
    if (stats->runtime_frames_guessed)
        console_say(console,
                    "  %" PRIu64 " of %" PRIu64
                    " frames of language runtimes hold a [guess] or an [unknown]: the runtime "
                    "keeps no certain record of their code",
                    stats->runtime_frames_guessed, stats->runtime_frames);
    if (stats->jit_frames_ambiguous)
        console_say(console,
                    "  %" PRIu64 " frames of generated code are [reused address]: a runtime put "
                    "other code there at about that time",
                    stats->jit_frames_ambiguous);
}

static void print_totals(struct console *console, const struct profile *profile)
{
    for (size_t i = 0; i < profile->sample_types.len; i++) {
        const char *type = profile_string(profile, profile->sample_types.items[i].type);
        const char *unit = profile_string(profile, profile->sample_types.items[i].unit);

        if (strcmp(type, "samples") != 0)
            console_say(console, "  %14s  %s",
                        amount_text(profile_value_total(profile, i), unit).text, type);
    }
}

static size_t shown_index(const struct record_options *options, const struct profile *profile)
{
    size_t shown = profile_default_index(profile);

    error_free(profile_value_index(profile, options->outputs.options.sample_type, &shown));
    return shown;
}

static void print_hottest(struct record_options *options, const struct profile *profile)
{
    struct console *console = &options->call.console;
    bool has_mode = capture_has_mode(&options->capture.config);
    size_t shown = shown_index(options, profile);
    const struct table_keys keys = {.items = {{.kind = TABLE_KEY_SYMBOL}}, .len = 1};
    AUTO_TABLE struct table table = {0};
    AUTO_NAMESAKES struct namesakes renamed = {0};

    namesakes_find(&profile, 1, NULL, 0, &renamed);
    table_build(renamed.profiles.items[0], &keys, shown, &table);
    if (!table.rows.len)
        return;
    table_sort(&table, TABLE_BY_SELF);
    console_say(console, "%s", "");
    if (has_mode) {
        print_totals(console, profile);
        console_say(console, "%s", "");
    }
    console_say(console, "    self   total  function%s%s%s", has_mode ? ", by " : "",
                has_mode ? profile_string(profile, profile->sample_types.items[shown].type) : "",
                options->outputs.per_period ? " (in the last period)" : "");
    for (size_t i = 0; i < HOTTEST_COUNT && i < table.rows.len && table.rows.items[i].self; i++) {
        const struct table_row *row = &table.rows.items[i];
        AUTO_FREE char *name = column_cut(row->cells[0], NAME_MAX_WIDTH, COLUMN_KEEP_START);

        console_say(console, "  %5.1f%%  %5.1f%%  %s",
                    percent((double)row->self, (double)table.sum),
                    percent((double)row->total, (double)table.sum), name);
    }
    console_say(console, "%s", "");
}

static void print_output(struct console *console, const struct output *output)
{
    static const struct {
        const char *format;
        const char *before_path;
    } openers[] = {
        {"pprof", "open it with: cbpfprof view "},
        {"pprof", "     or with: go tool pprof -http=: "},
        {"folded", "open it with: cbpfprof view "},
    };

    if (!output->written_path || path_is_stream(output->written_path))
        return;
    if (output->written_count > 1)
        console_say(console, "Wrote %zu files, the last %s", output->written_count,
                    output->written_path);
    else
        console_say(console, "Wrote %s", output->written_path);

    AUTO_FREE char *path = shell_quote_path(output->written_path);

    for (size_t i = 0; i < ARRAY_LEN(openers); i++) {
        if (!strcmp(openers[i].format, output->format->name))
            console_say(console, "  %s%s", openers[i].before_path, path);
    }
}

void summary_print(struct record_options *options, const struct session_stats *stats,
                   const struct profile *last)
{
    struct console *console = &options->call.console;
    bool is_heap = options->capture.config.heap.is_on;
    /* What Go has sampled for itself is not among our samples. */
    bool has_samples = stats->samples_taken || (is_heap && last && profile_sample_count(last));

    console_clear_progress(console);
    summary_warn_of_losses(console, &options->capture.config, stats);
    if (!has_samples && !stats->go_heaps_missing) /* that has had its own warning */
        console_warn(console, "no samples: %s", why_no_samples(options, stats));
    if (!console_is_watched(console))
        return;
    if (has_samples && is_heap) {
        heap_summary_print(console, stats, last, shown_index(options, last),
                           options->outputs.per_period);
        heap_summary_tell_hidden(console, stats,
                                 options->capture.config.target.follows_command ? options->command
                                                                                : NULL);
    }
    if (stats->samples_taken)
        print_counts(console, sample_noun(&options->capture.config), stats);
    if (has_samples && !is_heap)
        print_hottest(options, last);
    heap_summary_suggest(console, &options->capture.config);
    if (has_samples)
        missing_names_print(console, last, &options->symbols.debug, MISSING_AFTER_RECORD);
    VEC_FOR_EACH(output, &options->outputs.list)
        print_output(console, output);
}
