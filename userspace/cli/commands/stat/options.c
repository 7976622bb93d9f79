#include "cli/commands/stat/options.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "io/output_file.h"

#define MAX_REPEATS 10000
#define MIN_INTERVAL_MS 10
#define DEFAULT_EVENTS                                                                             \
    "context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses"

static struct stat_options *options_of(void *settings)
{
    return settings;
}

static bool is_whole_number(const char *text)
{
    return !text[strspn(text, "0123456789")];
}

static struct error *set_events(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    VEC_PUSH(&options_of(settings)->event_lists, value);
    return NULL;
}

static struct error *set_repeats(void *settings, const struct flag *flag, const char *value)
{
    unsigned long count = is_whole_number(value) ? strtoul(value, NULL, 10) : 0;

    (void)flag;
    if (count < 1 || count > MAX_REPEATS)
        return error_new("expected a whole number from 1 to %d", MAX_REPEATS);
    options_of(settings)->repeats = count;
    return NULL;
}

static struct error *set_interval(void *settings, const struct flag *flag, const char *value)
{
    AUTO_FREE char *text =
        xasprintf("%s%s", value, !flag->name && is_whole_number(value) ? "ms" : "");

    return flag_parse_interval(text, MIN_INTERVAL_MS, &options_of(settings)->interval_ns);
}

static const struct flag counting[] = {
    {"event", 'e', "LIST", "count these events; `cbpfprof list` shows them", .set = set_events,
     .hint.kind = VALUE_EVENTS, .is_repeatable = true},
    {"repeat", 'r', "N", "run N times, and show the means and their spread", .set = set_repeats},
    {"duration", 'd', "TIME", "stop after TIME: 30, 0.5, 500ms, 5m",
     FLAG_DURATION(struct stat_options, duration_ns)},
    {"interval", 0, "TIME", "also show the counts of each TIME", .set = set_interval},
    {NULL, 'I', "MS", "as in perf: --interval, where a bare number is milliseconds",
     .set = set_interval, .same_as = "interval"},
    {"json", 'j', NULL, "write JSON: one object a line", FLAG_SWITCH(struct stat_options, is_json)},
    {"output", 'o', "PATH", "write there, not to stdout", FLAG_TEXT(struct stat_options, path)},
};

/* The kernel counts for tasks, cgroups and CPUs, but knows no names. */
static bool derive_target(size_t index, struct flag *out)
{
    for (size_t i = 0; flag_group_get(&target_flags, i, out); i++) {
        if (strcmp(out->name, "comm") != 0 && strcmp(out->name, "container") != 0 && !index--)
            return true;
    }
    return false;
}

static const struct flag_group counting_group = {"Counting", counting, ARRAY_LEN(counting), NULL};
static const struct flag_group target_group = {"Target", NULL, 0, derive_target};

const struct flag_use stat_flags[] = {
    {&counting_group, 0},
    {&target_group, offsetof(struct stat_options, capture)},
    {&command_flags, offsetof(struct stat_options, capture)},
    {&console_flags, offsetof(struct stat_options, call.console)},
    {0},
};

void stat_options_set_defaults(void *options)
{
    struct stat_options *out = options;

    out->repeats = 1;
    out->path = OUTPUT_STDOUT;
}

struct error *stat_options_check(void *options)
{
    struct stat_options *out = options;
    const struct capture_target *target = &out->capture.config.target;

    TRY(capture_options_take_command(&out->capture, &out->call.arguments));
    TRY(console_check_usage(&out->call.console));
    TRY(capture_options_check(&out->capture));
    out->command = out->call.arguments.rest;
    if (target->cgroup_path && (target->pids.len || target->tids.len))
        return error_new("--cgroup cannot go with %s: a counter follows one or the other",
                         target->pids.len ? "--pid" : "--tid");
    if (out->repeats > 1 && out->interval_ns)
        return error_new("--repeat cannot go with --interval");
    if (out->repeats > 1 && !out->command && !out->duration_ns)
        return error_new("--repeat needs a command or --duration, to end each run");
    return NULL;
}

struct error *stat_options_events(const struct stat_options *options, struct event_specs *out)
{
    const struct capture_target *target = &options->capture.config.target;
    bool has_tasks = target->follows_command || target->pids.len || target->tids.len;

    VEC_FOR_EACH(list, &options->event_lists)
        TRY(event_specs_parse(EVENT_SYSFS, *list, out));
    if (options->event_lists.len)
        return NULL;
    return event_specs_parse(
        EVENT_SYSFS, has_tasks ? "task-clock," DEFAULT_EVENTS : "cpu-clock," DEFAULT_EVENTS, out);
}

static void append(struct bytes *text, const char *separator, const char *word)
{
    if (text->len)
        VEC_APPEND(text, separator, strlen(separator));
    VEC_APPEND(text, word, strlen(word));
}

static void append_ids(struct bytes *text, const char *title, const struct id_list *ids)
{
    if (ids->len)
        append(text, " ", title);
    VEC_FOR_EACH(id, ids) {
        AUTO_FREE char *number = xasprintf("%u", *id);

        append(text, id == ids->items ? " " : ",", number);
    }
}

char *stat_options_target_text(const struct stat_options *options)
{
    const struct capture_target *target = &options->capture.config.target;
    struct bytes text = {0};

    for (char **word = options->command; target->follows_command && *word; word++)
        append(&text, " ", *word);
    append_ids(&text, "PID", &target->pids);
    append_ids(&text, "TID", &target->tids);
    if (target->cgroup_path) {
        append(&text, " ", "cgroup");
        append(&text, " ", target->cgroup_path);
    }
    if (!text.len)
        append(&text, " ", "the system");
    append_ids(&text, "on CPU", &target->cpus);
    VEC_PUSH(&text, '\0');
    return (char *)text.items;
}

void stat_options_release(void *context)
{
    struct stat_options *options = context;

    capture_options_free(&options->capture);
    VEC_FREE(&options->event_lists);
}
