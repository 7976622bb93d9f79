/* `convert`: merges and filters profiles, and writes them in any format. */

#include "cli/commands.h"
#include "cli/flags/filter_flags.h"
#include "cli/flags/symbol_flags.h"
#include "cli/inputs.h"
#include "cli/outputs.h"
#include "cli/run/signals.h"
#include "profile/levels.h"

struct options {
    struct call call;
    struct filter_options filter;
    struct symbol_options symbols;
    struct outputs outputs;
};

static const struct flag_use flags[] = {
    {&filter_flags, offsetof(struct options, filter)},
    {&rewrite_flags, offsetof(struct options, symbols)},
    {&output_flags, offsetof(struct options, outputs)},
    {&console_flags, offsetof(struct options, call.console)},
    {0},
};

static struct error *check(void *context)
{
    struct options *out = context;
    struct arguments *arguments = &out->call.arguments;

    if (!arguments->words.len)
        return error_new("convert needs a profile to read, or - for stdin");
    TRY(console_check_usage(&out->call.console));
    outputs_follow_inputs(&out->outputs, arguments->words.items, arguments->words.len);
    outputs_add_default(&out->outputs);
    return outputs_check_usage(&out->outputs, NULL);
}

static struct error *convert(void *context)
{
    struct options *options = context;
    struct notice_sink notices = console_sink(&options->call.console);
    struct input_options reading = {&notices, options->filter.filter, NULL,
                                    .needs_timeline = outputs_keep_timeline(&options->outputs)};
    AUTO_PROFILE struct profile *profile = NULL;

    signals_survive_failed_writes();
    TRY(outputs_check_paths(&options->outputs));
    TRY(inputs_read(options->call.arguments.words.items, options->call.arguments.words.len,
                    &reading, &profile));
    rewrite_profile(profile, &options->symbols.rewrite);
    if (!outputs_write(&options->outputs, profile, &options->call.console))
        options->call.status = STATUS_FAILED;
    VEC_FOR_EACH(output, &options->outputs.list) {
        if (!output->written_path)
            continue;
        if (output->format == format_by_name("perf-script") && !profile->moments.len)
            console_warn(&options->call.console,
                         "the profile has no timeline, so the times in the perf "
                         "script text are made up%s",
                         profile_has_levels(profile) ? "" : ": record with --timeline");
        if (!path_is_stream(output->written_path))
            console_tell(&options->call.console, "Wrote %s", output->written_path);
    }
    return NULL;
}

static void release(void *context)
{
    struct options *options = context;

    filter_options_free(&options->filter);
    symbol_options_free(&options->symbols);
    outputs_free(&options->outputs);
}

static const struct example examples[] = {
    {"cbpfprof convert cpu.pb.gz -o flame.svg", "A flame graph"},
    {"cbpfprof convert a.pb.gz b.folded --pprof sum.pb.gz", "The sum of two profiles"},
    {"cbpfprof convert perf.data --comm nginx --folded -", "One program out of perf's data"},
    {0},
};

const struct command convert_command = {
    .name = "convert",
    .summary = "Merge and filter pprof, folded or perf's files, to any output.",
    .usage = "FILE... [FLAGS]",
    .flags = flags,
    .examples = examples,
    .first_word.kind = VALUE_FILE,
    .later_words.kind = VALUE_FILE,
    .options_size = sizeof(struct options),
    .check = check,
    .run = convert,
    .release = release,
};
