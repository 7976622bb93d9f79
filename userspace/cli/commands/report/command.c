/* `report`: where a profile's time went, as a table or as a tree. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/nearest.h"
#include "cli/commands.h"
#include "cli/commands/report/histogram.h"
#include "cli/commands/report/table.h"
#include "cli/commands/report/tree.h"
#include "cli/flags/filter_flags.h"
#include "cli/flags/symbol_flags.h"
#include "cli/inputs.h"
#include "profile/levels.h"
#include "profile/namesakes.h"
#include "profile/probes.h"
#include "profile/values.h"
#include "report/amount.h"

#define DEFAULT_INPUT "cbpfprof.pb.gz"
#define ARGUMENT_LABEL "arg"
#define TREE_MIN_PERCENT 0.5

struct options {
    struct call call;
    struct table_options table;
    struct filter_options filter;
    struct symbol_options symbols;
    const char *sample_type;
    const char *histogram_of;
    const char *callers_of;
    const char *callees_of;
    bool wants_tree;
    bool is_reversed;
    uint32_t max_depth;
};

/* What is reported on. */
struct subject {
    struct profile *profile;
    size_t value;
    struct table functions; /* only where a function is asked for */
    struct histograms histograms;
};

static const char *unit_of(const struct subject *subject)
{
    const struct profile *profile = subject->profile;

    return profile_string(profile, profile->sample_types.items[subject->value].unit);
}

static void subject_free(struct subject *subject)
{
    profile_release(&subject->profile);
    table_free(&subject->functions);
    histograms_free(&subject->histograms);
}

static struct error *add_input(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    VEC_PUSH(&((struct options *)settings)->call.arguments.words, value);
    return NULL;
}

static struct error *set_tree(void *settings, const struct flag *flag, const char *value)
{
    struct options *options = settings;

    (void)value;
    options->wants_tree = true;
    options->is_reversed |= !strcmp(flag->name, "reverse");
    return NULL;
}

static struct error *set_depth(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    return count_parse(value, &((struct options *)settings)->max_depth);
}

static struct error *set_from_perf(void *settings, const struct flag *flag, const char *value)
{
    struct table_options *table = &((struct options *)settings)->table;

    if (value) {
        table->has_min_percent = true;
        return percent_parse(value, 100, &table->min_percent);
    }
    table->order = strcmp(flag->name, "children") ? TABLE_BY_SELF : TABLE_BY_TOTAL;
    return NULL;
}

static const struct flag value_flags[] = {
    {"sample-type", 0, "NAME", "the value to show, such as cpu or alloc_space",
     FLAG_TEXT(struct options, sample_type)},
    {"histogram", 0, "LABEL", "draw a numeric label's values; by default a probe's arg",
     FLAG_TEXT(struct options, histogram_of)},
};

static const struct flag tree_flags[] = {
    {"tree", 0, NULL, "the whole profile, from the roots to their callees", .set = set_tree},
    {"reverse", 0, NULL, "the whole profile, from the leaves to their callers", .set = set_tree},
    {"callers", 0, "FUNCTION", "who calls it; its name, or a part that only it has",
     FLAG_TEXT(struct options, callers_of)},
    {"callees", 0, "FUNCTION", "what it calls", FLAG_TEXT(struct options, callees_of)},
    {"depth", 0, "LEVELS", "show at most so many levels", .set = set_depth},
};

static const struct flag perf_flags[] = {
    {"input", 'i', "FILE", "the same as FILE", .set = add_input, .is_repeatable = true},
    {"children", 0, NULL, "the same as --order total", .set = set_from_perf},
    {"no-children", 0, NULL, "the same as --order self", .set = set_from_perf},
    {"percent-limit", 0, "PERCENT", "the same as --threshold", .set = set_from_perf,
     .same_as = "threshold"},
    {"stdio", 0, NULL, "changes nothing", .set = flag_set_nothing},
};

static const struct flag_group own_groups[] = {
    {"Value", value_flags, ARRAY_LEN(value_flags), NULL},
    {"Trees, in place of the table", tree_flags, ARRAY_LEN(tree_flags), NULL},
    {"From perf", perf_flags, ARRAY_LEN(perf_flags), NULL},
};

static const struct flag_use flags[] = {
    {&table_flags, offsetof(struct options, table)},
    {&own_groups[0], 0},
    {&own_groups[1], 0},
    {&filter_flags, offsetof(struct options, filter)},
    {&rewrite_flags, offsetof(struct options, symbols)},
    {&own_groups[2], 0},
    {&console_flags, offsetof(struct options, call.console)},
    {0},
};

static bool shows_trees(const struct options *options)
{
    return options->wants_tree || options->callers_of || options->callees_of;
}

static struct error *check(void *context)
{
    struct options *out = context;
    struct arguments *arguments = &out->call.arguments;
    const struct table_keys *keys = &out->table.keys;

    if (!arguments->words.len)
        VEC_PUSH(&arguments->words, DEFAULT_INPUT);
    table_options_add_default(&out->table);
    if (shows_trees(out) && (keys->len > 1 || keys->items[0].kind != TABLE_KEY_SYMBOL))
        return error_new("a tree is of functions and takes no --sort keys: choose its samples "
                         "with --comm, --pid or --label");
    if (out->is_reversed && (out->callers_of || out->callees_of))
        return error_new("--reverse is for the whole profile: leave it out");
    if (out->max_depth && !shows_trees(out))
        return error_new("--depth needs --tree, --reverse, --callers or --callees");
    return console_check_usage(&out->call.console);
}

/* The bare name of a row, if `part` is in that and not only in what tells it from its namesakes. */
static const char *name_with(struct table *functions, const char *name, const char *part)
{
    AUTO_FREE char *bare = xasprintf("%.*s", (int)namesakes_bare_length(name), name);

    if (!strstr(bare, part))
        return strstr(name, part) ? name : NULL;

    uint32_t kept = intern_add(&functions->texts, bare, strlen(bare) + 1);

    return (const char *)intern_get(&functions->texts, kept).data;
}

/* Turns `*name`, which may be NULL, into a whole name or a bare one, which `functions` owns. */
static struct error *find_function(struct table *functions, const char **name)
{
    struct nearest nearest = {.word = *name};
    const char *matches[2] = {0};
    size_t count = 0;

    if (!*name)
        return NULL;
    VEC_FOR_EACH(row, &functions->rows) {
        if (namesakes_match(row->cells[0], *name))
            return NULL;

        const char *match = name_with(functions, row->cells[0], *name);

        if (match && match != matches[0] && count++ < ARRAY_LEN(matches))
            matches[count - 1] = match;
    }
    if (count > 1)
        return error_new("%zu functions have '%.200s' in their name, such as '%.200s' and "
                         "'%.200s': give more of it",
                         count, *name, matches[0], matches[1]);
    if (count) {
        *name = matches[0];
        return NULL;
    }
    VEC_FOR_EACH(row, &functions->rows)
        nearest_offer(&nearest, row->cells[0]);
    if (nearest.best)
        return error_new("no sample has a function '%.200s': did you mean '%.200s'?", *name,
                         nearest.best);
    return error_new("no sample has a function '%.200s'", *name);
}

/* By default a tree hides what is small beside its root. */
static void print_tree(const struct options *options, const struct subject *subject,
                       enum call_direction direction, const char *function)
{
    struct call_tree_request request = {
        .direction = direction,
        .value = subject->value,
        .function = function,
        .min_percent = TREE_MIN_PERCENT,
        .max_depth = options->max_depth,
    };

    VEC_FOR_EACH(row, &subject->functions.rows) {
        if (function && namesakes_match(row->cells[0], function)) { /* the hottest comes first */
            request.min_percent *= fabs(amount_percent(row->total, subject->functions.sum)) / 100;
            break;
        }
    }
    if (options->table.has_min_percent)
        request.min_percent = options->table.min_percent;
    report_print_tree(subject->profile, &request, unit_of(subject), &options->table);
}

static void print_body(const struct options *options, const struct subject *subject)
{
    if (options->callers_of)
        print_tree(options, subject, CALL_TREE_CALLERS, options->callers_of);
    if (options->callees_of)
        print_tree(options, subject, CALL_TREE_CALLEES, options->callees_of);
    if (options->callers_of || options->callees_of)
        return;
    if (options->wants_tree)
        print_tree(options, subject, options->is_reversed ? CALL_TREE_CALLERS : CALL_TREE_CALLEES,
                   NULL);
    else
        report_print_table(subject->profile, subject->value, unit_of(subject), &options->table);
}

static void print_report(const struct options *options, const struct subject *subject)
{
    const struct arguments *arguments = &options->call.arguments;
    struct overview overview = overview_of(subject->profile, subject->value);
    AUTO_FREE char *title = arguments->words.len == 1
                                ? xstrdup(input_name(arguments->words.items[0]))
                                : xasprintf("%zu files", arguments->words.len);

    if (options->table.is_json) {
        putchar('{');
        overview_print_json(&overview);
    } else {
        overview_print(&overview, title);
    }
    report_print_histograms(subject->profile, &subject->histograms, options->table.is_json);
    print_body(options, subject);
    if (options->table.is_json)
        puts("}");
}

/* A probe's values are counted by its hits, whichever sample type the table shows. */
static struct error *build_histogram(const struct options *options, struct subject *subject)
{
    size_t hits;
    AUTO_ERROR struct error *no_hits =
        profile_value_index(subject->profile, PROBE_HITS_TYPE, &hits);

    if (!options->histogram_of && shows_trees(options))
        return NULL;
    histograms_build(subject->profile, options->histogram_of ?: ARGUMENT_LABEL,
                     no_hits ? subject->value : hits, &subject->histograms);
    if (options->histogram_of && !subject->histograms.list.len)
        return error_new("--histogram %s: no sample has a number as this label",
                         options->histogram_of);
    return NULL;
}

static struct error *read_subject(struct options *options, struct subject *out)
{
    struct notice_sink notices = console_sink(&options->call.console);
    struct input_options reading = {&notices, options->filter.filter, NULL,
                                    .needs_timeline = false};

    TRY(inputs_read(options->call.arguments.words.items, options->call.arguments.words.len,
                    &reading, &out->profile));
    TRY(profile_value_index(out->profile, options->sample_type, &out->value));
    TRY(levels_check_read(out->profile, out->value));
    rewrite_profile(out->profile, &options->symbols.rewrite);
    namesakes_tell_apart(out->profile, NULL, table_keys_context(&options->table.keys));
    TRY(build_histogram(options, out));
    if (!options->callers_of && !options->callees_of)
        return NULL;
    table_build(out->profile, &options->table.keys, out->value, &out->functions);
    table_sort(&out->functions, TABLE_BY_TOTAL);
    TRY(find_function(&out->functions, &options->callers_of));
    return find_function(&out->functions, &options->callees_of);
}

static struct error *report(void *context)
{
    struct options *options = context;
    AUTO(subject_free) struct subject subject = {0};

    TRY(read_subject(options, &subject));

    const struct profile *profile = subject.profile;

    TRY(call_blame_usage(&options->call, table_options_check_keys(&options->table, &profile, 1)));
    print_report(options, &subject);
    return print_finish();
}

static void release(void *context)
{
    struct options *options = context;

    filter_options_free(&options->filter);
    symbol_options_free(&options->symbols);
}

static const struct example examples[] = {
    {"cbpfprof report -n 20", "The 20 hottest functions in " DEFAULT_INPUT},
    {"cbpfprof report cpu.pb.gz --sort comm,dso,symbol", "By process, library and function"},
    {"cbpfprof report cpu.pb.gz --callers malloc", "Who calls malloc"},
    {"cbpfprof report calls.pb.gz --label arg=4096 --reverse",
     "Who passed 4096 to a probed function"},
    {0},
};

const struct command report_command = {
    .name = "report",
    .summary = "Print where the time went, as a table or as a call tree.",
    .usage = "[FILE...] [FLAGS]",
    .flags = flags,
    .examples = examples,
    .first_word.kind = VALUE_FILE,
    .later_words.kind = VALUE_FILE,
    .options_size = sizeof(struct options),
    .check = check,
    .run = report,
    .release = release,
};
