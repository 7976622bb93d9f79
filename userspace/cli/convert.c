/* `convert`: merges and filters profiles, and writes them in any format. */

#include "cli/command.h"
#include "cli/filter_flags.h"
#include "cli/inputs.h"
#include "cli/outputs.h"
#include "cli/signals.h"
#include "cli/symbol_flags.h"

struct options {
    struct arguments arguments;
    struct filter_options filter;
    struct symbol_options symbols;
    struct outputs outputs;
    struct console console;
};

static const struct flag_use flags[] = {
    {&filter_flags, offsetof(struct options, filter)},
    {&rewrite_flags, offsetof(struct options, symbols)},
    {&output_flags, offsetof(struct options, outputs)},
    {&console_flags, offsetof(struct options, console)},
    {0},
};

static struct error *parse(char **argv, struct options *out)
{
    struct arguments *arguments = &out->arguments;

    TRY(flags_parse(flags, out, argv, arguments));
    if (arguments->wants_help)
        return NULL;
    for (char **word = arguments->rest; word && *word; word++)
        VEC_PUSH(&arguments->words, *word);
    if (!arguments->words.len)
        return error_new("convert needs a profile to read, or - for stdin");
    TRY(console_check_usage(&out->console));
    outputs_add_default(&out->outputs);
    return outputs_check_usage(&out->outputs, NULL);
}

static struct error *read_inputs(struct options *options, struct profile **out)
{
    TRY(outputs_check_paths(&options->outputs));
    return inputs_read((const char *const *)options->arguments.words.items,
                       options->arguments.words.len, options->filter.filter, out);
}

static int convert(struct options *options)
{
    AUTO_PROFILE struct profile *profile = NULL;
    struct error *error = read_inputs(options, &profile);

    if (error)
        return console_fail(&options->console, STATUS_FAILED, error);
    rewrite_profile(profile, &options->symbols.rewrite);

    bool all_written = outputs_write(&options->outputs, profile, &options->console);

    VEC_FOR_EACH(output, &options->outputs.list) {
        if (!output->written_path)
            continue;
        if (output->format == format_by_name("perf-script") && !profile->moments.len)
            console_warn(&options->console, "the profile has no timeline, so the times in the perf "
                                            "script text are made up: record with --timeline");
        if (!path_is_stream(output->written_path))
            console_tell(&options->console, "Wrote %s", output->written_path);
    }
    return all_written ? STATUS_DONE : STATUS_FAILED;
}

static void options_free(struct options *options)
{
    VEC_FREE(&options->arguments.words);
    filter_options_free(&options->filter);
    symbol_options_free(&options->symbols);
    outputs_free(&options->outputs);
}

static int run_convert(char **argv)
{
    AUTO(options_free) struct options options = {0};
    struct error *error = parse(argv, &options);

    if (error)
        return console_fail(&options.console, STATUS_USAGE, error);
    if (options.arguments.wants_help) {
        command_print_help(&convert_command);
        return STATUS_DONE;
    }
    signals_survive_failed_writes();
    return convert(&options);
}

static const struct example examples[] = {
    {"cbpfprof convert cpu.pb.gz -o flame.svg", "A flame graph"},
    {"cbpfprof convert a.pb.gz b.folded --pprof sum.pb.gz", "The sum of two profiles"},
    {"perf script | cbpfprof convert - --comm nginx --folded -", "One program out of perf's data"},
    {0},
};

const struct command convert_command = {
    .name = "convert",
    .summary = "Merge and filter pprof, folded or perf script files, to any output.",
    .usage = "FILE... [FLAGS]",
    .flags = flags,
    .examples = examples,
    .run = run_convert,
};
