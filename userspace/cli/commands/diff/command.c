/* `diff`: what changed between two profiles. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "base/time_text.h"
#include "cli/commands.h"
#include "cli/commands/diff/table.h"
#include "cli/flags/filter_flags.h"
#include "cli/flags/range_flags.h"
#include "cli/flags/symbol_flags.h"
#include "cli/inputs.h"
#include "cli/outputs.h"
#include "cli/ranges.h"
#include "cli/report_print.h"
#include "cli/run/signals.h"
#include "profile/levels.h"
#include "profile/namesakes.h"
#include "profile/probes.h"
#include "profile/readings.h"
#include "profile/values.h"
#include "report/amount.h"
#include "report/comparable.h"
#include "store/selection.h"

/* Load below this is not worth a warning, unless the limit is lower still. */
#define NOTABLE_LOAD_PERCENT 5

struct options {
    struct call call;
    struct table_options table;
    struct filter_options filter;
    struct symbol_options symbols;
    struct outputs outputs;
    struct range_options ranges;
    char *names[SIDE_COUNT];
    double fail_above_percent; /* INFINITY where there is no limit */
    double fail_above_bytes;
    bool is_limit_a_size;
    bool compares_shares;
    bool keeps_names;
};

static struct error *set_fail_above(void *settings, const struct flag *flag, const char *value)
{
    struct options *options = settings;

    (void)flag;
    options->is_limit_a_size = isdigit((unsigned char)*value) && strpbrk(value, "KMGTBkmgt");
    if (options->is_limit_a_size)
        return size_parse(value, &options->fail_above_bytes);
    return percent_parse(value, INFINITY, &options->fail_above_percent);
}

static const struct flag own_flags[] = {
    {"raw", 0, NULL, "compare values, not shares of each profile",
     FLAG_SWITCH(struct options, outputs.options.compares_raw)},
    {"shares", 0, NULL, "compare shares, also of memory in use",
     FLAG_SWITCH(struct options, compares_shares)},
    {"fail-above", 0, "PERCENT", "exit with 1 if a row grew by more, beyond noise; or a size: 10M",
     .set = set_fail_above},
    {"exact-names", 0, NULL, "keep compiler suffixes, hashes and offsets",
     FLAG_SWITCH(struct options, keeps_names)},
};

static const struct flag_group own_group = {"Comparison", own_flags, ARRAY_LEN(own_flags), NULL};

static const struct flag_use flags[] = {
    {&own_group, 0},
    {&base_range_flags, offsetof(struct options, ranges)},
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
    range_options_set_defaults(&((struct options *)options)->ranges);
}

static bool wants_ranges(const struct range_options *ranges)
{
    return ranges->folders.len || ranges->agents.len || ranges->token_file ||
           ranges->range.from_unix_ns != INT64_MIN || ranges->range.to_text ||
           ranges->base.from_unix_ns != INT64_MIN || ranges->base.to_text;
}

static char *range_text(const struct time_range *range)
{
    AUTO_FREE char *from = time_text_format(range->from_unix_ns);
    AUTO_FREE char *to = time_text_format(range->to_unix_ns);

    return xasprintf("%s to %s", from, to);
}

/* By default the two ranges meet, and are equally long. */
static struct error *check_ranges(struct options *options)
{
    struct range_options *ranges = &options->ranges;
    struct time_range *range = &ranges->range, *base = &ranges->base;

    if (options->call.arguments.words.len)
        return error_new("diff takes two files or two ranges, not both");
    if (range->from_unix_ns == INT64_MIN && !base->to_text)
        return error_new("give the time between the two ranges, with --from or --base-to");
    if (ranges->token_file && !ranges->agents.len)
        return error_new("--token-file goes with --agent");
    range_options_add_default(ranges);
    if (!base->to_text)
        base->to_unix_ns = range->from_unix_ns;
    TRY(time_range_check(base, "--base-"));
    if (range->from_unix_ns == INT64_MIN)
        range->from_unix_ns = base->to_unix_ns;
    if (!range->to_text)
        range->to_unix_ns = ranges->now_unix_ns;
    TRY(time_range_check(range, "--"));
    if (base->from_unix_ns == INT64_MIN)
        base->from_unix_ns = profile_value_add(
            base->to_unix_ns, profile_value_add(range->from_unix_ns, -range->to_unix_ns));
    options->names[SIDE_BEFORE] = range_text(base);
    options->names[SIDE_AFTER] = range_text(range);
    options->outputs.options.is_private = true;
    return NULL;
}

static struct error *check_files(struct options *options)
{
    const char *const *paths = options->call.arguments.words.items;

    if (options->call.arguments.words.len != SIDE_COUNT)
        return error_new("diff needs two profiles: cbpfprof diff BEFORE AFTER");
    if (!strcmp(paths[SIDE_BEFORE], INPUT_STDIN) && !strcmp(paths[SIDE_AFTER], INPUT_STDIN))
        return error_new("only one of the profiles can come from stdin");
    for (int side = 0; side < SIDE_COUNT; side++)
        options->names[side] = xstrdup(input_name(paths[side]));
    outputs_follow_inputs(&options->outputs, paths, SIDE_COUNT);
    return NULL;
}

static struct error *check(void *context)
{
    struct options *out = context;

    TRY(wants_ranges(&out->ranges) ? check_ranges(out) : check_files(out));
    if (out->compares_shares && out->outputs.options.compares_raw)
        return error_new("--raw and --shares exclude each other");
    VEC_FOR_EACH(output, &out->outputs.list) {
        if (!output->format->can_compare)
            return cannot_compare(output->format);
    }
    if (out->symbols.rewrite.keep_address && !out->keeps_names)
        return error_new("addresses differ between runs, so --keep-addr needs --exact-names");
    table_options_add_default(&out->table);
    TRY(console_check_usage(&out->call.console));
    return outputs_check_usage(&out->outputs, out->table.is_json ? OUTPUT_STDOUT : NULL);
}

static const char *name_of(const struct options *options, enum side side)
{
    return options->names[side];
}

/* Allocations grow with the length of a run, as CPU time does. A level does not. */
static bool wants_amounts(const struct options *options, const char *type)
{
    return type_is_heap(type) && !options->compares_shares &&
           (type_is_level(type) || options->is_limit_a_size ||
            options->outputs.options.compares_raw);
}

static struct error *check_values(const struct options *options, const struct profile *profile,
                                  size_t value)
{
    for (uint32_t sample = 0; sample < profile_sample_count(profile); sample++) {
        if (profile_values(profile, sample)[value] < 0)
            return error_new("it has negative values, so it is a difference already");
    }
    TRY(levels_check_read(profile, value));
    /* A heap may well have been empty. */
    if (!profile_value_total(profile, value) &&
        !wants_amounts(options, profile_type_name(profile, value)))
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
        TRY_CONTEXT(check_values(options, profile, *value), "%s", name_of(options, side));
        types[side] = profile_string(profile, profile->sample_types.items[*value].type);
        units[side] = profile_string(profile, profile->sample_types.items[*value].unit);
    }
    if (strcmp(types[SIDE_BEFORE], types[SIDE_AFTER]) != 0 ||
        strcmp(units[SIDE_BEFORE], units[SIDE_AFTER]) != 0)
        return error_new("the sample types differ: %s measures %s/%s, but %s measures %s/%s; "
                         "--sample-type names one that both have",
                         name_of(options, SIDE_BEFORE), types[SIDE_BEFORE], units[SIDE_BEFORE],
                         name_of(options, SIDE_AFTER), types[SIDE_AFTER], units[SIDE_AFTER]);
    if (wants_amounts(options, types[SIDE_AFTER]))
        request->is_raw = options->outputs.options.compares_raw = true;
    if (options->is_limit_a_size && (!request->is_raw || strcmp(units[SIDE_AFTER], "bytes") != 0))
        return error_new(
            "--fail-above takes a size only where bytes are compared: give a percentage");
    return NULL;
}

static struct error *read_range(struct options *options, enum side side, const char *sample_type,
                                struct profile **out)
{
    struct notice_sink notices = console_sink(&options->call.console);
    struct time_range range = side == SIDE_BEFORE ? options->ranges.base : options->ranges.range;
    struct store_query query = {range.from_unix_ns, range.to_unix_ns, options->filter.filter,
                                sample_type, NULL};

    TRY_CONTEXT(ranges_read(&options->ranges, &query, &notices, out), "%s", name_of(options, side));
    if (!(*out)->duration_ns)
        return error_new("%s: the store has no interval in that range", name_of(options, side));
    probes_label_by_leaf(*out, true);
    return NULL;
}

/* Lets the later range run from the earlier reading to its own, where the store has all that time.
 * Its levels stay as they are, and its allocations then tell which blocks both readings hold. */
static void bridge_readings(struct options *options, const char *sample_type,
                            const struct profile *before, struct profile **after)
{
    struct time_range between = {profile_value_add(levels_time_ns(before), READINGS_CUT_SLACK_NS),
                                 profile_value_add(levels_time_ns(*after), -READINGS_CUT_SLACK_NS),
                                 NULL};
    struct store_query query = {between.from_unix_ns, between.to_unix_ns, options->filter.filter,
                                sample_type, NULL};

    /* Each host reads its heaps at its own times. */
    if (options->ranges.folders.len + options->ranges.agents.len > 1 ||
        !type_is_level(sample_type) || between.from_unix_ns >= between.to_unix_ns ||
        readings_are_bridged(before, *after))
        return;

    AUTO_PROFILE struct profile *bridge = NULL;
    AUTO_ERROR struct error *error =
        ranges_read(&options->ranges, &query, &(struct notice_sink){0}, &bridge);

    if (error || levels_time_ns(bridge) != levels_time_ns(*after) ||
        !readings_are_bridged(before, bridge))
        return;
    free(options->names[SIDE_AFTER]);
    options->names[SIDE_AFTER] = range_text(&between);
    profile_free(*after);
    *after = TAKE(bridge);
}

/* The earlier range is read for what the later one measures. */
static struct error *read_ranges(struct options *options, struct profile **before,
                                 struct profile **after)
{
    const char *type = options->outputs.options.sample_type;

    TRY(read_range(options, SIDE_AFTER, type, after));
    if (!type || !strcmp(type, "samples"))
        type =
            profile_string(*after, selection_main_type(&(struct selection){.types = *after}).type);
    TRY(read_range(options, SIDE_BEFORE, type, before));
    if (type_is_level(type) && levels_time_ns(*before) == levels_time_ns(*after)) {
        AUTO_FREE char *time = time_text_format(levels_time_ns(*after));

        return error_new("both ranges end with the reading of %s: put their ends further apart",
                         time);
    }
    bridge_readings(options, type, *before, after);
    return NULL;
}

static struct error *read_inputs(struct options *options, struct profile **before,
                                 struct profile **after)
{
    const char *const *paths = options->call.arguments.words.items;
    struct notice_sink notices = console_sink(&options->call.console);
    struct input_options reading = {&notices, options->filter.filter, NULL,
                                    .needs_timeline = outputs_keep_timeline(&options->outputs),
                                    .takes_empty_heap = true};

    TRY(outputs_check_paths(&options->outputs));
    if (options->call.arguments.words.len) {
        TRY(inputs_read(&paths[SIDE_BEFORE], 1, &reading, before));
        TRY(inputs_read(&paths[SIDE_AFTER], 1, &reading, after));
    } else {
        TRY(read_ranges(options, before, after));
    }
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

static struct error *heap_regression(const struct options *options,
                                     const struct diff_listing *listing, const char *name,
                                     const struct change *change, const char *others)
{
    const struct profile *after = listing->request->profiles[SIDE_AFTER];
    size_t value = listing->request->values[SIDE_AFTER];
    const char *unit = profile_string(after, after->sample_types.items[value].unit);
    AUTO_FREE char *limit =
        options->is_limit_a_size
            ? xstrdup(amount_text((int64_t)options->fail_above_bytes, unit).text)
            : xasprintf("%g%% of the sum before", options->fail_above_percent);

    return error_new(
        "regression: %s grew by %s %s, above the limit of %s%s", name,
        amount_text(change->values[SIDE_AFTER] - change->values[SIDE_BEFORE], unit).text,
        profile_type_name(after, value), limit, others);
}

/* Every row counts, shown or not. */
static struct error *find_regression(const struct options *options,
                                     const struct diff_listing *listing)
{
    const struct difference *difference = listing->difference;
    bool is_raw = options->outputs.options.compares_raw;
    double limit = options->is_limit_a_size
                       ? noise_change_percent(0, (double)difference->sum.values[SIDE_BEFORE],
                                              options->fail_above_bytes, 0, true)
                       : options->fail_above_percent;
    const char *basis = difference->load_percent > 0 ? " without the machine's load" : "";
    const struct difference_row *worst = NULL;
    double most = 0;
    size_t count = 0;

    VEC_FOR_EACH(row, &difference->rows) {
        const struct change *change = difference_measure(row, listing->column);

        if (!change_exceeds(change, limit))
            continue;
        count++;
        if (change->own_percent > most) {
            most = change->own_percent;
            worst = row;
        }
    }
    if (!worst && listing->shows_amounts && change_exceeds(&difference->sum, limit))
        return heap_regression(options, listing, "the sum", &difference->sum, "");
    if (!worst && is_raw && change_exceeds(&difference->sum, limit))
        return error_new("regression: the sum grew by %.2f%%%s, above the limit of %g",
                         difference->sum.own_percent, basis, limit);
    if (!worst)
        return NULL;

    AUTO_FREE char *name = join_cells(worst->cells, options->table.keys.len);
    AUTO_FREE char *others = count > 1 ? xasprintf(" (and %zu more)", count - 1) : xstrdup("");

    if (listing->shows_amounts)
        return heap_regression(options, listing, name, difference_measure(worst, listing->column),
                               others);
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

    const char *type =
        profile_type_name(request->profiles[SIDE_AFTER], request->values[SIDE_AFTER]);
    struct diff_listing listing = {
        .request = request,
        .difference = &difference,
        .options = &options->table,
        .column = column,
        .names = {name_of(options, SIDE_BEFORE), name_of(options, SIDE_AFTER)},
        .shows_amounts = request->is_raw && type_is_heap(type),
    };
    struct error *regression = find_regression(options, &listing);

    listing.has_failed = regression != NULL;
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
    range_options_free(&options->ranges);
    for (int side = 0; side < SIDE_COUNT; side++)
        free(options->names[side]);
}

static const struct example examples[] = {
    {"cbpfprof diff old.pb.gz new.pb.gz", "The functions whose share changed"},
    {"cbpfprof diff old.pb.gz new.pb.gz --svg diff.svg", "A red and blue flame graph"},
    {"cbpfprof diff old.pb.gz new.pb.gz --raw --fail-above 5", "Fail a CI job that got slower"},
    {"cbpfprof diff --base-to -1h --sample-type inuse_space",
     "Whose memory grew in the last hour, by the agent's store"},
    {0},
};

const struct command diff_command = {
    .name = "diff",
    .summary = "Compare two profiles, and tell real changes from sampling noise.",
    .usage = "BEFORE AFTER [FLAGS] | --from TIME [FLAGS]",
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
