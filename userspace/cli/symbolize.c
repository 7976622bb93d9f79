/* `symbolize`: names the frames of a saved profile. */

#include "cli/command.h"
#include "cli/late_names.h"
#include "cli/missing_names.h"
#include "cli/outputs.h"
#include "cli/signals.h"
#include "cli/symbol_flags.h"
#include "format/input.h"

struct options {
    const char *input;
    bool trusts_paths;
    struct symbol_options symbols;
    struct outputs outputs;
    struct console console;
    bool wants_help;
};

static struct error *set_trust_paths(void *settings, const struct flag *flag, const char *value)
{
    (void)flag, (void)value;
    *(bool *)settings = true;
    return NULL;
}

static const struct flag matching[] = {
    {"trust-paths", 0, NULL, "with no build ID to check, use the file at the path",
     set_trust_paths},
};

static const struct flag_group matching_flags = {"Matching", matching, ARRAY_LEN(matching), NULL};

static const struct flag_use flags[] = {
    {&symbol_flags, offsetof(struct options, symbols)},
    {&matching_flags, offsetof(struct options, trusts_paths)},
    {&output_flags, offsetof(struct options, outputs)},
    {&console_flags, offsetof(struct options, console)},
    {0},
};

static struct error *parse(char **argv, struct options *out)
{
    AUTO_ARGUMENTS struct arguments arguments = {0};

    TRY(flags_parse(flags, out, argv, &arguments));
    out->wants_help = arguments.wants_help;
    if (out->wants_help)
        return NULL;
    for (char **word = arguments.rest; word && *word; word++)
        VEC_PUSH(&arguments.words, *word);
    if (!arguments.words.len)
        return error_new("symbolize needs a pprof file, or - for stdin");
    if (arguments.words.len > 1)
        return error_new("symbolize takes one file, but '%s' follows: put -o before an output",
                         arguments.words.items[1]);
    out->input = arguments.words.items[0];
    TRY(console_check_usage(&out->console));
    outputs_add_default(&out->outputs);
    return outputs_check_usage(&out->outputs, NULL);
}

static struct error *read_and_name(struct options *options, struct profile **profile)
{
    struct console *console = &options->console;
    struct late_names_result result;

    TRY(symbol_options_prepare(&options->symbols));
    TRY(outputs_check_paths(&options->outputs));
    TRY(input_read(options->input, profile));

    struct late_names_config config = {
        .symbolizer = {.debug = options->symbols.debug, .notices = console_sink(console)},
        .trusts_paths = options->trusts_paths,
    };

    TRY(late_names_apply(*profile, &config, &result));
    if (!profile_sample_count(*profile))
        console_warn(console, "%s has no samples", input_name(options->input));
    console_tell(console, "Named %zu of %zu unnamed addresses, and added lines to %zu others.",
                 result.named, result.unnamed, result.given_lines);
    missing_names_print(console, *profile, &options->symbols.debug, MISSING_AFTER_SYMBOLIZE);
    return NULL;
}

static int symbolize(struct options *options)
{
    AUTO_PROFILE struct profile *profile = NULL;
    struct error *error = read_and_name(options, &profile);

    if (error)
        return console_fail(&options->console, STATUS_FAILED, error);
    rewrite_profile(profile, &options->symbols.rewrite);

    bool all_written = outputs_write(&options->outputs, profile, &options->console);

    VEC_FOR_EACH(output, &options->outputs.list) {
        if (output->written_path && !path_is_stream(output->written_path))
            console_tell(&options->console, "Wrote %s", output->written_path);
    }
    return all_written ? STATUS_DONE : STATUS_FAILED;
}

static void options_free(struct options *options)
{
    symbol_options_free(&options->symbols);
    outputs_free(&options->outputs);
}

static int run_symbolize(char **argv)
{
    AUTO(options_free) struct options options = {0};
    struct error *error = parse(argv, &options);

    if (error)
        return console_fail(&options.console, STATUS_USAGE, error);
    if (options.wants_help) {
        command_print_help(&symbolize_command);
        return STATUS_DONE;
    }
    signals_survive_failed_writes();
    return symbolize(&options);
}

static const struct example examples[] = {
    {"cbpfprof symbolize in.pb.gz --debug-dir ./debug -o named.pb.gz",
     "From a folder of debug files"},
    {"DEBUGINFOD_URLS=http://localhost:8002 cbpfprof symbolize in.pb.gz -o in.pb.gz",
     "From a debuginfod server, in place"},
    {0},
};

const struct command symbolize_command = {
    .name = "symbolize",
    .summary = "Name a saved profile's unnamed frames, from debug files.",
    .usage = "FILE [FLAGS]",
    .flags = flags,
    .examples = examples,
    .run = run_symbolize,
};
