#include "cli/top_options.h"

#include <stdlib.h>
#include <string.h>

#include "base/duration.h"
#include "cli/record_options.h"

#define DEFAULT_ROWS 20

static struct top_options *options_of(void *settings)
{
    return settings;
}

static struct error *set_duration(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    return duration_parse(value, &options_of(settings)->duration_ns);
}

static struct error *set_interval(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    return record_interval_parse(value, &options_of(settings)->interval_ns);
}

static struct error *set_kind(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    if (strcmp(value, "function") != 0 && strcmp(value, "process") != 0)
        return error_new("expected function or process");
    options_of(settings)->kind = strcmp(value, "process") ? TOP_FUNCTIONS : TOP_PROCESSES;
    return NULL;
}

static struct error *set_order(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    for (size_t i = 0; i < ARRAY_LEN(top_order_names); i++) {
        if (!strcmp(value, top_order_names[i])) {
            options_of(settings)->order = (enum table_order)i;
            return NULL;
        }
    }
    return error_new("expected self, total or name");
}

static struct error *set_filter(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    if (strlen(value) > TOP_FILTER_MAX_BYTES)
        return error_new("the longest filter is %d bytes", TOP_FILTER_MAX_BYTES);
    options_of(settings)->filter = value;
    return NULL;
}

static struct error *set_rows(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    if (!*value || value[strspn(value, "0123456789")])
        return error_new("expected a whole number, or 0 for all rows");

    size_t count = strtoul(value, NULL, 10);

    options_of(settings)->max_rows = count ? count : SIZE_MAX;
    return NULL;
}

static struct error *set_plain(void *settings, const struct flag *flag, const char *value)
{
    (void)flag, (void)value;
    options_of(settings)->is_plain = true;
    return NULL;
}

static struct error *set_dwarf(void *settings, const struct flag *flag, const char *value)
{
    (void)flag, (void)value;
    options_of(settings)->reads_dwarf = true;
    return NULL;
}

static const struct flag table[] = {
    {"duration", 'd', "TIME", "stop after TIME: 30, 0.5, 500ms, 5m", set_duration},
    {"interval", 0, "TIME", "update each TIME (default 1s)", set_interval},
    {"by", 0, "WHAT", "a row for each function (the default) or process", set_kind},
    {"order", 0, "COLUMN", "sort by self (the default), total or name", set_order},
    {"filter", 0, "TEXT", "only rows whose name, library or PID holds TEXT", set_filter},
    {"plain", 0, NULL, "print one table after another, as into a pipe", set_plain},
    {"rows", 'n', "N", "rows in a plain table (default 20; 0 for all)", set_rows},
    {"dwarf", 0, NULL, "read DWARF for inlined calls, at more CPU", set_dwarf},
};

static const struct flag_group table_flags = {"Table", table, ARRAY_LEN(table), NULL};

const struct flag_use top_flags[] = {
    {&table_flags, 0},
    {&target_flags, offsetof(struct top_options, capture)},
    {&sampling_flags, offsetof(struct top_options, capture)},
    {&runtime_flags, offsetof(struct top_options, capture)},
    {&symbol_flags, offsetof(struct top_options, symbols)},
    {&console_flags, offsetof(struct top_options, console)},
    {0},
};

struct error *top_options_parse(char **argv, struct top_options *out)
{
    AUTO_ARGUMENTS struct arguments arguments = {0};

    *out = (struct top_options){
        .capture.config.frequency_hz = RECORD_DEFAULT_FREQUENCY_HZ,
        .interval_ns = NS_PER_SECOND,
        .filter = "",
        .max_rows = DEFAULT_ROWS,
    };
    TRY(flags_parse(top_flags, out, argv, &arguments));
    out->wants_help = arguments.wants_help;
    if (out->wants_help)
        return NULL;
    TRY(capture_options_take_command(&out->capture, &arguments));
    TRY(console_check_usage(&out->console));
    out->command = arguments.rest;
    out->capture.config.verbose = out->console.verbose;
    return capture_options_check(&out->capture);
}

void top_options_free(struct top_options *options)
{
    capture_options_free(&options->capture);
    symbol_options_free(&options->symbols);
}
