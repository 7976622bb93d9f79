/* `query`: a time range from the agent's store, as one profile. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/time_text.h"
#include "cli/commands.h"
#include "cli/flags/filter_flags.h"
#include "cli/outputs.h"
#include "cli/run/signals.h"
#include "profile/values.h"
#include "report/amount.h"
#include "store/ages.h"
#include "store/store.h"

#define DEFAULT_STORE "/var/lib/cbpfprof"

struct range_options {
    VEC(const char *) folders;
    int64_t now_unix_ns;
    int64_t from_unix_ns; /* INT64_MIN where it is open */
    int64_t to_unix_ns;   /* INT64_MAX where it is open */
    const char *to_text;
};

struct options {
    struct call call;
    struct range_options range;
    struct filter_options filters;
    struct outputs outputs;
};

static struct error *set_time(void *settings, const struct flag *flag, const char *value)
{
    struct range_options *range = settings;

    if (!strcmp(flag->name, "from"))
        return time_text_parse(value, range->now_unix_ns, &range->from_unix_ns);
    range->to_text = value;
    return time_text_parse(value, range->now_unix_ns, &range->to_unix_ns);
}

static struct error *add_store(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    VEC_PUSH(&((struct range_options *)settings)->folders, value);
    return NULL;
}

static const struct flag range[] = {
    {"store", 0, "DIR", "a store ($CBPFPROF_STORE, or " DEFAULT_STORE "); repeatable",
     .set = add_store, .is_repeatable = true},
    {"from", 0, "TIME", "-15m, 03:12, RFC 3339 or Unix seconds (the oldest interval)",
     .set = set_time},
    {"to", 0, "TIME", "the same, or now (the newest interval)", .set = set_time},
};

static const struct flag_group range_flags = {"Range", range, ARRAY_LEN(range), NULL};

static const struct flag_use flags[] = {
    {&range_flags, offsetof(struct options, range)},
    {&filter_flags, offsetof(struct options, filters)},
    {&output_flags, offsetof(struct options, outputs)},
    {&console_flags, offsetof(struct options, call.console)},
    {0},
};

static void set_defaults(void *context)
{
    struct options *out = context;

    out->range = (struct range_options){.now_unix_ns = (int64_t)clock_ns(CLOCK_REALTIME),
                                        .from_unix_ns = INT64_MIN,
                                        .to_unix_ns = INT64_MAX};
}

static struct error *check(void *context)
{
    struct options *out = context;
    const struct arguments *arguments = &out->call.arguments;
    const char *usual_folder = getenv("CBPFPROF_STORE");

    if (!out->range.folders.len)
        VEC_PUSH(&out->range.folders, usual_folder && *usual_folder ? usual_folder : DEFAULT_STORE);
    if (arguments->words.len || (arguments->rest && *arguments->rest))
        return error_new("query takes only flags, but got '%s': put --store before a store",
                         arguments->words.len ? arguments->words.items[0] : *arguments->rest);
    out->range.to_unix_ns =
        time_text_range_end(out->range.to_text, out->range.from_unix_ns, out->range.to_unix_ns);
    if (out->range.from_unix_ns > out->range.to_unix_ns) {
        AUTO_FREE char *from = time_text_format(out->range.from_unix_ns);
        AUTO_FREE char *to = time_text_format(out->range.to_unix_ns);

        return error_new("--from (%s) is after --to (%s)", from, to);
    }
    TRY(console_check_usage(&out->call.console));
    out->outputs.options.is_private = true;
    outputs_add_default(&out->outputs);
    return outputs_check_usage(&out->outputs, NULL);
}

static struct error *explain_gap(struct options *options, const char *folder)
{
    struct store_span span;

    TRY(store_read_span(folder, &span));

    AUTO_FREE char *from = time_text_format(span.from_unix_ns);

    if (span.to_unix_ns)
        console_warn(&options->call.console, "no samples in that range; the store %s starts at %s",
                     folder, from);
    else
        console_warn(&options->call.console, "no samples: the store %s is empty", folder);
    return NULL;
}

static struct error *explain_empty(struct options *options, const struct profile *profile)
{
    if (profile->duration_ns) {
        console_warn(&options->call.console, "no samples in that range%s",
                     options->filters.filter ? " match the filters" : ": the host was idle");
        return NULL;
    }
    VEC_FOR_EACH(folder, &options->range.folders)
        TRY(explain_gap(options, *folder));
    return NULL;
}

static struct error *read_range(struct options *options, struct profile **out)
{
    struct notice_sink notices = console_sink(&options->call.console);
    struct store_query query = {options->range.from_unix_ns, options->range.to_unix_ns,
                                options->filters.filter, options->outputs.options.sample_type,
                                NULL};

    TRY(outputs_check_paths(&options->outputs));
    TRY(store_query_all(options->range.folders.items, options->range.folders.len, &query, &notices,
                        out));

    const struct profile *profile = *out;

    if (!profile_sample_count(profile))
        return explain_empty(options, profile);

    size_t shown = profile_default_index(profile);
    struct value_type type = profile->sample_types.items[shown];
    struct amount_text total =
        amount_text(profile_value_total(profile, shown), profile_string(profile, type.unit));
    AUTO_FREE char *start = time_text_format(profile->time_ns);

    console_say(&options->call.console, "%s %s in %.0f s of history, from %s", total.text,
                profile_string(profile, type.type), (double)profile->duration_ns / NS_PER_SECOND,
                start);
    return NULL;
}

static void release(void *context)
{
    struct options *options = context;

    VEC_FREE(&options->range.folders);
    filter_options_free(&options->filters);
    outputs_free(&options->outputs);
}

static struct error *run_query(void *context)
{
    struct options *options = context;
    AUTO_PROFILE struct profile *profile = NULL;

    signals_survive_failed_writes();
    TRY(read_range(options, &profile));
    options->outputs.options.is_of_this_host = true;
    VEC_FOR_EACH(folder, &options->range.folders)
        options->outputs.options.is_of_this_host &= ages_are_of_this_boot(*folder);
    if (!outputs_write(&options->outputs, profile, &options->call.console))
        options->call.status = STATUS_FAILED;
    VEC_FOR_EACH(output, &options->outputs.list) {
        if (output->written_path && !path_is_stream(output->written_path))
            console_say(&options->call.console, "Wrote %s", output->written_path);
    }
    return NULL;
}

static const struct example examples[] = {
    {"cbpfprof query --from -15m --comm nginx --pprof out.pb.gz", "nginx in the last 15 minutes"},
    {"cbpfprof query --from 03:10 --to 03:15 --label pod=api-0 --folded -",
     "One pod, during last night's incident"},
    {0},
};

const struct command query_command = {
    .name = "query",
    .summary = "Merge a time range from the agent's store.",
    .usage = "[FLAGS]",
    .flags = flags,
    .examples = examples,
    .options_size = sizeof(struct options),
    .set_defaults = set_defaults,
    .check = check,
    .run = run_query,
    .release = release,
};
