/* `query`: a time range from the agent's store, as one profile. */

#include "base/clock.h"
#include "base/time_text.h"
#include "cli/commands.h"
#include "cli/flags/filter_flags.h"
#include "cli/flags/range_flags.h"
#include "cli/outputs.h"
#include "cli/ranges.h"
#include "cli/run/signals.h"
#include "profile/levels.h"
#include "profile/values.h"
#include "report/amount.h"
#include "store/ages.h"
#include "store/store.h"

struct options {
    struct call call;
    struct range_options range;
    struct filter_options filters;
    struct outputs outputs;
};

static const struct flag_use flags[] = {
    {&range_flags, offsetof(struct options, range)},
    {&filter_flags, offsetof(struct options, filters)},
    {&output_flags, offsetof(struct options, outputs)},
    {&console_flags, offsetof(struct options, call.console)},
    {0},
};

static void set_defaults(void *context)
{
    range_options_set_defaults(&((struct options *)context)->range);
}

static struct error *check(void *context)
{
    struct options *out = context;
    const struct arguments *arguments = &out->call.arguments;

    range_options_add_default(&out->range);
    if (arguments->words.len || (arguments->rest && *arguments->rest))
        return error_new("query takes only flags, but got '%s': put --store before a store",
                         arguments->words.len ? arguments->words.items[0] : *arguments->rest);
    TRY(time_range_check(&out->range.range, "--"));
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
                     options->filters.filter       ? " match the filters"
                     : profile_has_levels(profile) ? ": nothing was allocated or in use"
                                                   : ": the host was idle");
        return NULL;
    }
    VEC_FOR_EACH(folder, &options->range.folders)
        TRY(explain_gap(options, *folder));
    return NULL;
}

static struct error *read_range(struct options *options, struct profile **out)
{
    struct notice_sink notices = console_sink(&options->call.console);
    struct store_query query = {options->range.range.from_unix_ns, options->range.range.to_unix_ns,
                                options->filters.filter, options->outputs.options.sample_type,
                                NULL};

    TRY(outputs_check_paths(&options->outputs));
    TRY(ranges_read(&options->range, &query, &notices, out));

    const struct profile *profile = *out;

    if (!profile_sample_count(profile))
        return explain_empty(options, profile);

    size_t shown = profile_default_index(profile);
    struct value_type type = profile->sample_types.items[shown];
    struct amount_text total =
        amount_text(profile_value_total(profile, shown), profile_string(profile, type.unit));
    bool is_level = profile_is_level(profile, shown);
    AUTO_FREE char *time = time_text_format(is_level ? levels_time_ns(profile) : profile->time_ns);

    if (is_level)
        console_say(&options->call.console, "%s %s at %s, the last reading in that range",
                    total.text, profile_string(profile, type.type), time);
    else
        console_say(&options->call.console, "%s %s in %.0f s of history, from %s", total.text,
                    profile_string(profile, type.type),
                    (double)profile->duration_ns / NS_PER_SECOND, time);
    return NULL;
}

static void release(void *context)
{
    struct options *options = context;

    range_options_free(&options->range);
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
    {"cbpfprof query --to -1h --sample-type inuse_space --svg heap.svg",
     "Who held the memory an hour ago"},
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
