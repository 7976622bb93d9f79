/* `diff`: what changed between two profiles. */
#include <errno.h>
#include <math.h>
#include <string.h>

#include "cli/command.h"
#include "cli/diff_table.h"
#include "cli/filter_flags.h"
#include "cli/inputs.h"
#include "cli/outputs.h"
#include "cli/report_print.h"
#include "cli/signals.h"
#include "cli/symbol_flags.h"
#include "format/input.h"
#include "profile/values.h"
#include "report/comparable.h"

struct options {
    struct arguments arguments;
    struct table_options table;
    struct filter_options filter;
    struct symbol_options symbols;
    struct outputs outputs;
    struct console console;
    double fail_above_percent; /* INFINITY where there is no limit */
    bool keeps_names;
};

static struct error *set_raw(void *settings, const struct flag *flag, const char *value)
{
    (void)flag, (void)value;
    ((struct options *)settings)->outputs.options.compares_raw = true;
    return NULL;
}

static struct error *set_fail_above(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    return percent_parse(value, INFINITY, &((struct options *)settings)->fail_above_percent);
}

static struct error *set_exact_names(void *settings, const struct flag *flag, const char *value)
{
    (void)flag, (void)value;
    ((struct options *)settings)->keeps_names = true;
    return NULL;
}

static const struct flag own_flags[] = {
    {"raw", 0, NULL, "compare values, not shares of each profile", set_raw},
    {"fail-above", 0, "PERCENT", "exit with 1 if a row grew by more, beyond noise", set_fail_above},
    {"exact-names", 0, NULL, "keep compiler suffixes, hashes and offsets", set_exact_names},
};

static const struct flag_group own_group = {"Comparison", own_flags, ARRAY_LEN(own_flags), NULL};

static const struct flag_use flags[] = {
    {&own_group, 0},
    {&table_flags, offsetof(struct options, table)},
    {&filter_flags, offsetof(struct options, filter)},
    {&rewrite_flags, offsetof(struct options, symbols)},
    {&output_flags, offsetof(struct options, outputs)},
    {&console_flags, offsetof(struct options, console)},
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

static struct error *parse(char **argv, struct options *out)
{
    struct arguments *arguments = &out->arguments;

    TRY(flags_parse(flags, out, argv, arguments));
    if (arguments->wants_help)
        return NULL;
    for (char **word = arguments->rest; word && *word; word++)
        VEC_PUSH(&arguments->words, *word);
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
    TRY(console_check_usage(&out->console));
    return outputs_check_usage(&out->outputs, out->table.is_json ? OUTPUT_STDOUT : NULL);
}

static const char *name_of(const struct options *options, enum side side)
{
    return input_name(options->arguments.words.items[side]);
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

/* Also tells the outputs which value it is. */
static struct error *choose_values(struct options *options, struct difference_request *request)
{
    const struct profile *const *profiles = request->profiles;
    const char **wanted = &options->outputs.options.sample_type;
    const char *types[SIDE_COUNT], *units[SIDE_COUNT];

    /* Counts of samples that were taken at two rates say nothing. */
    if (!*wanted && request->is_raw &&
        profiles[SIDE_BEFORE]->period != profiles[SIDE_AFTER]->period &&
        has_cpu_time(profiles[SIDE_BEFORE]) && has_cpu_time(profiles[SIDE_AFTER]))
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
    const char *const *paths = (const char *const *)options->arguments.words.items;

    TRY(outputs_check_paths(&options->outputs));
    TRY(inputs_read(&paths[SIDE_BEFORE], 1, options->filter.filter, before));
    TRY(inputs_read(&paths[SIDE_AFTER], 1, options->filter.filter, after));
    rewrite_profile(*before, &options->symbols.rewrite);
    rewrite_profile(*after, &options->symbols.rewrite);
    if (!options->keeps_names)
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

/* Every row counts, shown or not. */
static struct error *find_regression(const struct options *options,
                                     const struct difference *difference)
{
    bool is_raw = options->outputs.options.compares_raw;
    double limit = options->fail_above_percent;
    const struct difference_row *worst = NULL;
    double most = 0;
    size_t count = 0;

    VEC_FOR_EACH(row, &difference->rows) {
        const struct change *change = difference_measure(row, options->table.order);

        if (!change_exceeds(change, limit))
            continue;
        count++;
        if (change->percent > most) {
            most = change->percent;
            worst = row;
        }
    }
    if (!worst && is_raw && change_exceeds(&difference->sum, limit))
        return error_new("regression: the sum grew by %.2f%%, above the limit of %g",
                         difference->sum.percent, limit);
    if (!worst)
        return NULL;

    AUTO_FREE char *name = join_cells(worst->cells, options->table.keys.len);
    AUTO_FREE char *others = count > 1 ? xasprintf(" (and %zu more)", count - 1) : xstrdup("");

    return error_new("regression: %s grew by %.2f%s, above the limit of %g%s", name, most,
                     is_raw ? "% of the sum before" : " percentage points", limit, others);
}

static bool write_outputs(struct options *options, const struct difference_request *request)
{
    struct outputs *outputs = &options->outputs;

    outputs->options.base = request->profiles[SIDE_BEFORE];

    bool all_written = outputs_write(outputs, request->profiles[SIDE_AFTER], &options->console);

    VEC_FOR_EACH(output, &outputs->list) {
        if (output->written_path && !path_is_stream(output->written_path))
            console_tell(&options->console, "Wrote %s", output->written_path);
    }
    return all_written;
}

static int compare(struct options *options, const struct difference_request *request)
{
    AUTO_DIFFERENCE struct difference difference = {0};
    int status = write_outputs(options, request) ? STATUS_DONE : STATUS_FAILED;

    difference_build(request, &difference);
    difference_sort(&difference, options->table.order);

    struct error *regression = find_regression(options, &difference);
    struct diff_listing listing = {
        .request = request,
        .difference = &difference,
        .options = &options->table,
        .names = {name_of(options, SIDE_BEFORE), name_of(options, SIDE_AFTER)},
        .has_failed = regression != NULL,
    };

    if (!outputs_use_stdout(&options->outputs))
        diff_print(&listing);

    AUTO_ERROR struct error *error = print_finish();

    /* `diff | head` still gives the verdict. */
    if (error && error->errnum != EPIPE)
        status = console_fail(&options->console, STATUS_FAILED, TAKE(error));
    return regression ? console_fail(&options->console, STATUS_FAILED, regression) : status;
}

static int diff(struct options *options)
{
    AUTO_PROFILE struct profile *before = NULL;
    AUTO_PROFILE struct profile *after = NULL;
    struct error *error = read_inputs(options, &before, &after);
    struct difference_request request = {
        .profiles = {before, after},
        .keys = &options->table.keys,
        .is_raw = options->outputs.options.compares_raw,
    };

    if (!error)
        error = choose_values(options, &request);
    if (error)
        return console_fail(&options->console, STATUS_FAILED, error);
    error = table_options_check_keys(&options->table, request.profiles, SIDE_COUNT);
    if (error)
        return console_fail(&options->console, STATUS_USAGE, error);
    return compare(options, &request);
}

static void options_free(struct options *options)
{
    VEC_FREE(&options->arguments.words);
    filter_options_free(&options->filter);
    symbol_options_free(&options->symbols);
    outputs_free(&options->outputs);
}

static int run_diff(char **argv)
{
    AUTO(options_free) struct options options = {.fail_above_percent = INFINITY};
    struct error *error = parse(argv, &options);

    if (error)
        return console_fail(&options.console, STATUS_USAGE, error);
    if (options.arguments.wants_help) {
        command_print_help(&diff_command);
        return STATUS_DONE;
    }
    signals_survive_failed_writes();
    return diff(&options);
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
    .run = run_diff,
};
