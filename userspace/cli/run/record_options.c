#include "cli/run/record_options.h"

#include <string.h>

#include "capture/capture.h"

static struct error *set_interval(void *settings, const struct flag *flag, const char *value)
{
    struct time_options *time = settings;

    (void)flag;
    return flag_parse_interval(value, RECORD_MIN_INTERVAL_MS, &time->interval_ns);
}

static const struct flag times[] = {
    {"duration", 'd', "TIME", "stop after TIME: 30, 0.5, 500ms, 5m",
     FLAG_DURATION(struct time_options, duration_ns)},
    {"interval", 0, "TIME", "a file each TIME; names may hold strftime fields",
     .set = set_interval},
    {"paused", 0, NULL, "start paused: SIGUSR1 samples, SIGUSR2 pauses",
     FLAG_SWITCH(struct time_options, paused)},
    {"timeline", 0, NULL, "keep each sample's time and CPU",
     FLAG_SWITCH(struct time_options, timeline)},
};

static const struct flag counters[] = {
    {"stats", 0, "PATH", "write the run's counters as JSON",
     FLAG_TEXT(struct record_options, stats_path)},
};

static const struct flag_group time_flags = {"Time", times, ARRAY_LEN(times), NULL};
static const struct flag_group stats_flags = {"Counters", counters, ARRAY_LEN(counters), NULL};

const struct flag_use record_flags[] = {
    {&target_flags, offsetof(struct record_options, capture)},
    {&command_flags, offsetof(struct record_options, capture)},
    {&time_flags, offsetof(struct record_options, time)},
    {&sampling_flags, offsetof(struct record_options, capture)},
    {&runtime_flags, offsetof(struct record_options, capture)},
    {&symbol_flags, offsetof(struct record_options, symbols)},
    {&output_flags, offsetof(struct record_options, outputs)},
    {&stats_flags, 0},
    {&console_flags, offsetof(struct record_options, call.console)},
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

void record_options_set_defaults(void *options)
{
    struct record_options *out = options;

    out->capture.config.frequency_hz = RECORD_DEFAULT_FREQUENCY_HZ;
}

struct error *record_options_check(void *options)
{
    struct record_options *out = options;
    struct capture_config *config = &out->capture.config;

    TRY(capture_options_take_command(&out->capture, &out->call.arguments));
    TRY(console_check_usage(&out->call.console));
    config->has_timeline = out->time.timeline || needs_times(&out->outputs);
    TRY(capture_options_check(&out->capture));

    out->command = out->call.arguments.rest;
    config->verbose = out->call.console.verbose;
    out->outputs.per_period = out->time.interval_ns != 0;
    out->outputs.options.is_private = out->outputs.options.is_of_this_host = true;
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

void record_options_release(void *context)
{
    struct record_options *options = context;

    capture_options_free(&options->capture);
    symbol_options_free(&options->symbols);
    outputs_free(&options->outputs);
}
