#include "cli/record_options.h"

#include <string.h>

#include "base/clock.h"
#include "base/duration.h"
#include "capture/capture.h"

#define MIN_INTERVAL_MS 100

static struct error *set_duration(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    return duration_parse(value, &((struct time_options *)settings)->duration_ns);
}

struct error *record_interval_parse(const char *text, uint64_t *out_ns)
{
    TRY(duration_parse(text, out_ns));
    if (*out_ns < MIN_INTERVAL_MS * NS_PER_MS)
        return error_new("the shortest interval is %dms", MIN_INTERVAL_MS);
    return NULL;
}

static struct error *set_interval(void *settings, const struct flag *flag, const char *value)
{
    struct time_options *time = settings;

    (void)flag;
    return record_interval_parse(value, &time->interval_ns);
}

static struct error *set_paused(void *settings, const struct flag *flag, const char *value)
{
    (void)flag, (void)value;
    ((struct time_options *)settings)->paused = true;
    return NULL;
}

static struct error *set_timeline(void *settings, const struct flag *flag, const char *value)
{
    (void)flag, (void)value;
    ((struct time_options *)settings)->timeline = true;
    return NULL;
}

static struct error *set_stats(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    *(const char **)settings = value;
    return NULL;
}

static const struct flag times[] = {
    {"duration", 'd', "TIME", "stop after TIME: 30, 0.5, 500ms, 5m", set_duration},
    {"interval", 0, "TIME", "a file each TIME; names may hold strftime fields", set_interval},
    {"paused", 0, NULL, "start paused: SIGUSR1 samples, SIGUSR2 pauses", set_paused},
    {"timeline", 0, NULL, "keep each sample's time and CPU", set_timeline},
};

static const struct flag counters[] = {
    {"stats", 0, "PATH", "write the run's counters as JSON", set_stats},
};

static const struct flag_group time_flags = {"Time", times, ARRAY_LEN(times), NULL};
static const struct flag_group stats_flags = {"Counters", counters, ARRAY_LEN(counters), NULL};

const struct flag_use record_flags[] = {
    {&target_flags, offsetof(struct record_options, capture)},
    {&time_flags, offsetof(struct record_options, time)},
    {&sampling_flags, offsetof(struct record_options, capture)},
    {&runtime_flags, offsetof(struct record_options, capture)},
    {&symbol_flags, offsetof(struct record_options, symbols)},
    {&output_flags, offsetof(struct record_options, outputs)},
    {&stats_flags, offsetof(struct record_options, stats_path)},
    {&console_flags, offsetof(struct record_options, console)},
    {0},
};

static bool needs_times(const struct outputs *outputs)
{
    VEC_FOR_EACH(output, &outputs->list) {
        if (output->format == format_by_name("perf-script"))
            return true;
    }
    return false;
}

struct error *record_options_parse(char **argv, struct record_options *out)
{
    AUTO_ARGUMENTS struct arguments arguments = {0};
    struct capture_config *config = &out->capture.config;

    *out = (struct record_options){.capture.config.frequency_hz = RECORD_DEFAULT_FREQUENCY_HZ};
    TRY(flags_parse(record_flags, out, argv, &arguments));
    out->wants_help = arguments.wants_help;
    if (out->wants_help)
        return NULL;
    TRY(capture_options_take_command(&out->capture, &arguments));
    TRY(console_check_usage(&out->console));
    config->has_timeline = out->time.timeline || needs_times(&out->outputs);
    TRY(capture_options_check(&out->capture));

    out->command = arguments.rest;
    config->verbose = out->console.verbose;
    out->outputs.per_period = out->time.interval_ns != 0;
    outputs_add_default(&out->outputs);
    return outputs_check_usage(&out->outputs, out->stats_path);
}

struct error *record_options_check_sample_type(const struct record_options *options)
{
    const char *wanted = options->outputs.options.sample_type;
    struct measures measures = capture_measures(&options->capture.config);

    for (size_t i = 0; i < measures.len; i++) {
        if (!wanted || !strcmp(measures.items[i].type, wanted))
            return NULL;
    }
    return error_new("--sample-type %s: this recording has no such type; its default is %s", wanted,
                     measures.items[measures.default_index].type);
}

void record_options_free(struct record_options *options)
{
    capture_options_free(&options->capture);
    symbol_options_free(&options->symbols);
    outputs_free(&options->outputs);
}
