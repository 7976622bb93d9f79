#include "cli/commands/top/options.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "cli/run/record_options.h"

#define DEFAULT_ROWS 20

static struct top_options *options_of(void *settings)
{
    return settings;
}

static struct error *set_interval(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    return flag_parse_interval(value, RECORD_MIN_INTERVAL_MS, &options_of(settings)->interval_ns);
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

static const struct flag table[] = {
    {"duration", 'd', "TIME", "stop after TIME: 30, 0.5, 500ms, 5m",
     FLAG_DURATION(struct top_options, duration_ns)},
    {"interval", 0, "TIME", "update each TIME (default 1s)", .set = set_interval},
    {"by", 0, "WHAT", "a row for each function (the default) or process", .set = set_kind,
     .hint.choices = "function process"},
    {"order", 0, "COLUMN", "sort by self (the default), total or name", .set = set_order,
     .hint.choices = "self total name"},
    {"filter", 0, "TEXT", "only rows whose name, library or PID holds TEXT", .set = set_filter},
    {"plain", 0, NULL, "print one table after another, as into a pipe",
     FLAG_SWITCH(struct top_options, is_plain)},
    {"rows", 'n', "N", "rows in a plain table (default 20; 0 for all)", .set = set_rows},
    {"dwarf", 0, NULL, "read DWARF for inlined calls, at more CPU",
     FLAG_SWITCH(struct top_options, reads_dwarf)},
};

static const struct flag_group table_flags = {"Table", table, ARRAY_LEN(table), NULL};

const struct flag_use top_flags[] = {
    {&table_flags, 0},
    {&target_flags, offsetof(struct top_options, capture)},
    {&command_flags, offsetof(struct top_options, capture)},
    {&sampling_flags, offsetof(struct top_options, capture)},
    {&runtime_flags, offsetof(struct top_options, capture)},
    {&symbol_flags, offsetof(struct top_options, symbols)},
    {&console_flags, offsetof(struct top_options, call.console)},
    {0},
};

void top_options_set_defaults(void *options)
{
    struct top_options *out = options;

    out->capture.config.frequency_hz = RECORD_DEFAULT_FREQUENCY_HZ;
    out->interval_ns = NS_PER_SECOND;
    out->filter = "";
    out->max_rows = DEFAULT_ROWS;
}

struct error *top_options_check(void *options)
{
    struct top_options *out = options;

    TRY(capture_options_take_command(&out->capture, &out->call.arguments));
    TRY(console_check_usage(&out->call.console));
    out->command = out->call.arguments.rest;
    out->capture.config.verbose = out->call.console.verbose;
    return capture_options_check(&out->capture);
}

void top_options_release(void *context)
{
    struct top_options *options = context;

    capture_options_free(&options->capture);
    symbol_options_free(&options->symbols);
}
