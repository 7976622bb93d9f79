/* `diff`: what changed between two profiles. */
#include <errno.h>
#include <math.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/commands/diff/table.h"
#include "cli/flags/filter_flags.h"
#include "cli/flags/symbol_flags.h"
#include "cli/inputs.h"
#include "cli/outputs.h"
#include "cli/report_print.h"
#include "cli/run/signals.h"
#include "profile/namesakes.h"
#include "profile/values.h"
#include "report/amount.h"
#include "report/comparable.h"

/* Load below this is not worth a warning, unless the limit is lower still. */
#define NOTABLE_LOAD_PERCENT 5

struct options {
    struct call call;
    struct table_options table;
    struct filter_options filter;
    struct symbol_options symbols;
    struct outputs outputs;
    double fail_above_percent; /* INFINITY where there is no limit */
    bool keeps_names;
};

static struct error *set_fail_above(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    return percent_parse(value, INFINITY, &((struct options *)settings)->fail_above_percent);
}

static const struct flag own_flags[] = {
    {"raw", 0, NULL, "compare values, not shares of each profile",
     FLAG_SWITCH(struct options, outputs.options.compares_raw)},
    {"fail-above", 0, "PERCENT", "exit with 1 if a row grew by more, beyond noise",
     .set = set_fail_above},
    {"exact-names", 0, NULL, "keep compiler suffixes, hashes and offsets",
     FLAG_SWITCH(struct options, keeps_names)},
};

static const struct flag_group own_group = {"Comparison", own_flags, ARRAY_LEN(own_flags), NULL};

static const struct flag_use flags[] = {
    {&own_group, 0},
    {&table_flags, offsetof(struct options, table)},
    {&filter_flags, offsetof(struct options, filter)},
    {&rewrite_flags, offsetof(struct options, symbols)},
    {&output_flags, offsetof(struct options, outputs)},
    {&console_flags, offsetof(struct options, call.console)},
    {0},
};

static struct error *cannot_compare(const struct format *format)
{
    AUTO_FREE char *able = xstrdup("");

    for (size_t i = 0; i < format_count; i++) {
        if (!formats[i].can_compare)
            continue;

        AUTO_FREE char *before = able;

        able = xasprintf("%s%s--%s", before, *before ? ", " : "", formats[i].name);
    }
    return error_new("--%s cannot hold a difference; these can: %s", format->name, able);
}

static void set_defaults(void *options)
{
    ((struct options *)options)->fail_above_percent = INFINITY;
}

static struct error *check(void *context)
{
    struct options *out = context;
    struct arguments *arguments = &out->call.arguments;

    if (arguments->words.len != SIDE_COUNT)
        return error_new("diff needs two profiles: cbpfprof diff BEFORE AFTER");
    if (!strcmp(arguments->words.items[SIDE_BEFORE], INPUT_STDIN) &&
        !strcmp(arguments->words.items[SIDE_AFTER], INPUT_STDIN))
        return error_new("only one of the profiles can come from stdin");
    VEC_FOR_EACH(output, &out->outputs.list) {
        if (!output->format->can_compare)
            return cannot_compare(output->format);
    }
    if (out->symbols.rewrite.keep_address && !out->keeps_names)
        return error_new("addresses differ between runs, so --keep-addr needs --exact-names");
    table_options_add_default(&out->table);
    outputs_follow_inputs(&out->outputs, arguments->words.items, SIDE_COUNT);
    TRY(console_check_usage(&out->call.console));
    return outputs_check_usage(&out->outputs, out->table.is_json ? OUTPUT_STDOUT : NULL);
}

static const char *name_of(const struct options *options, enum side side)
{
    return input_name(options->call.arguments.words.items[side]);
}

static struct error *check_values(const struct profile *profile, size_t value)
{
    for (uint32_t sample = 0; sample < profile_sample_count(profile); sample++) {
        if (profile_values(profile, sample)[value] < 0)
            return error_new("it has negative values, so it is a difference already");
    }
    if (!profile_value_total(profile, value))
        return error_new("it has no samples of type %s",
                         profile_string(profile, profile->sample_types.items[value].type));
    return NULL;
}

static bool has_cpu_time(const struct profile *profile)
{
    return !strcmp(profile_string(profile, profile->period_type.type), "cpu") &&
           overview_of(profile, profile_count_index(profile)).cpu_ns;
}

/* As a sum of several rates does. */
static bool shows_cpu_time(const struct profile *profile)
{
    uint32_t type = profile->sample_types.items[profile_default_index(profile)].type;

    return !strcmp(profile_string(profile, type), "cpu");
}

/* Also tells the outputs which value it is. */
static struct error *choose_values(struct options *options, struct difference_request *request)
{
    const struct profile *const *profiles = request->profiles;
    const char **wanted = &options->outputs.options.sample_type;
    const char *types[SIDE_COUNT], *units[SIDE_COUNT];

    /* Counts of samples that were taken at two rates say nothing. */
    if (!*wanted && has_cpu_time(profiles[SIDE_BEFORE]) && has_cpu_time(profiles[SIDE_AFTER]) &&
        (shows_cpu_time(profiles[SIDE_BEFORE]) || shows_cpu_time(profiles[SIDE_AFTER]) ||
         (request->is_raw && profiles[SIDE_BEFORE]->period != profiles[SIDE_AFTER]->period)))
        *wanted = "cpu";
    for (int side = 0; side < SIDE_COUNT; side++) {
        const struct profile *profile = profiles[side];
        size_t *value = &request->values[side];

        TRY_CONTEXT(profile_value_index(profile, *wanted, value), "%s", name_of(options, side));
        TRY_CONTEXT(check_values(profile, *value), "%s", name_of(options, side));
        types[side] = profile_string(profile, profile->sample_types.items[*value].type);
        units[side] = profile_string(profile, profile->sample_types.items[*value].unit);
    }
    if (strcmp(types[SIDE_BEFORE], types[SIDE_AFTER]) != 0 ||
        strcmp(units[SIDE_BEFORE], units[SIDE_AFTER]) != 0)
        return error_new("the sample types differ: %s measures %s/%s, but %s measures %s/%s; "
                         "--sample-type names one that both have",
                         name_of(options, SIDE_BEFORE), types[SIDE_BEFORE], units[SIDE_BEFORE],
                         name_of(options, SIDE_AFTER), types[SIDE_AFTER], units[SIDE_AFTER]);
    return NULL;
}

static struct error *read_inputs(struct options *options, struct profile **before,
                                 struct profile **after)
{
    const char *const *paths = options->call.arguments.words.items;
    struct notice_sink notices = console_sink(&options->call.console);
    struct input_options reading = {&notices, options->filter.filter, NULL,
                                    outputs_keep_timeline(&options->outputs)};

    TRY(outputs_check_paths(&options->outputs));
    TRY(inputs_read(&paths[SIDE_BEFORE], 1, &reading, before));
    TRY(inputs_read(&paths[SIDE_AFTER], 1, &reading, after));
    rewrite_profile(*before, &options->symbols.rewrite);
    rewrite_profile(*after, &options->symbols.rewrite);
    if (options->keeps_names)
        namesakes_tell_apart(*after, *before, 0);
    else
        comparable_rename(*before, *after);
    return NULL;
}

static char *join_cells(const char *const *cells, size_t count)
{
    char *joined = xasprintf("%.200s", cells[0]);

    for (size_t i = 1; i < count; i++) {
        AUTO_FREE char *before = joined;

        joined = xasprintf("%s %.200s", before, cells[i]);
    }
    return joined;
}

static enum table_order choose_column(const struct table_options *table,
                                      const struct difference *difference)
{
    if (table->has_order && table->order != TABLE_BY_NAME)
        return table->order;
    return difference->has_common_leaf ? TABLE_BY_TOTAL : TABLE_BY_SELF;
}

/* Every row counts, shown or not. */
static struct error *find_regression(const struct options *options,
                                     const struct difference *difference, enum table_order column)
{
    bool is_raw = options->outputs.options.compares_raw;
    double limit = options->fail_above_percent;
    const char *basis = difference->load_percent > 0 ? " without the machine's load" : "";
    const struct difference_row *worst = NULL;
    double most = 0;
    size_t count = 0;

    VEC_FOR_EACH(row, &difference->rows) {
        const struct change *change = difference_measure(row, column);

        if (!change_exceeds(change, limit))
            continue;
        count++;
        if (change->own_percent > most) {
            most = change->own_percent;
            worst = row;
        }
    }
    if (!worst && is_raw && change_exceeds(&difference->sum, limit))
        return error_new("regression: the sum grew by %.2f%%%s, above the limit of %g",
                         difference->sum.own_percent, basis, limit);
    if (!worst)
        return NULL;

    AUTO_FREE char *name = join_cells(worst->cells, options->table.keys.len);
    AUTO_FREE char *others = count > 1 ? xasprintf(" (and %zu more)", count - 1) : xstrdup("");

    return error_new("regression: %s grew by %.2f%s%s, above the limit of %g%s", name, most,
                     is_raw ? "% of the sum before" : " percentage points", basis, limit, others);
}

static void warn_of_load(struct options *options, const struct difference *difference)
{
    if (difference->load_percent > fmin(options->fail_above_percent, NOTABLE_LOAD_PERCENT))
        console_warn(&options->call.console,
                     "threads waited for a CPU for %s before and %s after, and so much load can "
                     "hide a change: record on CPUs that are less busy",
                     amount_text(difference->queued[SIDE_BEFORE], "nanoseconds").text,
                     amount_text(difference->queued[SIDE_AFTER], "nanoseconds").text);
}

static struct error *compare(struct options *options, const struct difference_request *request)
{
    AUTO_DIFFERENCE struct difference difference = {0};

    options->outputs.options.base = request->profiles[SIDE_BEFORE];
    if (!outputs_write_and_tell(&options->outputs, request->profiles[SIDE_AFTER],
                                &options->call.console))
        options->call.status = STATUS_FAILED;
    difference_build(request, &difference);

    enum table_order column = choose_column(&options->table, &difference);

    difference_sort(&difference, options->table.order == TABLE_BY_NAME ? TABLE_BY_NAME : column);

    struct error *regression = find_regression(options, &difference, column);
    struct diff_listing listing = {
        .request = request,
        .difference = &difference,
        .options = &options->table,
        .column = column,
        .names = {name_of(options, SIDE_BEFORE), name_of(options, SIDE_AFTER)},
        .has_failed = regression != NULL,
    };

    if (!outputs_use_stdout(&options->outputs))
        diff_print(&listing);

    AUTO_ERROR struct error *error = print_finish();

    /* `diff | head` still gives the verdict. */
    if (error && error->errnum != EPIPE)
        options->call.status = console_fail(&options->call.console, STATUS_FAILED, TAKE(error));
    if (!regression)
        warn_of_load(options, &difference);
    return regression;
}

static struct error *diff(void *context)
{
    struct options *options = context;
    AUTO_PROFILE struct profile *before = NULL;
    AUTO_PROFILE struct profile *after = NULL;

    signals_survive_failed_writes();
    TRY(read_inputs(options, &before, &after));

    struct difference_request request = {
        .profiles = {before, after},
        .keys = &options->table.keys,
        .is_raw = options->outputs.options.compares_raw,
    };

    TRY(choose_values(options, &request));
    TRY(call_blame_usage(&options->call,
                         table_options_check_keys(&options->table, request.profiles, SIDE_COUNT)));
    return compare(options, &request);
}

static void release(void *context)
{
    struct options *options = context;

    filter_options_free(&options->filter);
    symbol_options_free(&options->symbols);
    outputs_free(&options->outputs);
}

static const struct example examples[] = {
    {"cbpfprof diff old.pb.gz new.pb.gz", "The functions whose share changed"},
    {"cbpfprof diff old.pb.gz new.pb.gz --svg diff.svg", "A red and blue flame graph"},
    {"cbpfprof diff old.pb.gz new.pb.gz --raw --fail-above 5", "Fail a CI job that got slower"},
    {0},
};

const struct command diff_command = {
    .name = "diff",
    .summary = "Compare two profiles, and tell real changes from sampling noise.",
    .usage = "BEFORE AFTER [FLAGS]",
    .flags = flags,
    .examples = examples,
    .first_word.kind = VALUE_FILE,
    .later_words.kind = VALUE_FILE,
    .options_size = sizeof(struct options),
    .set_defaults = set_defaults,
    .check = check,
    .run = diff,
    .release = release,
};
