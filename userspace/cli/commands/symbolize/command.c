/* `symbolize`: names the frames of a saved profile. */

#include "cli/commands.h"
#include "cli/flags/symbol_flags.h"
#include "cli/inputs.h"
#include "cli/outputs.h"
#include "cli/run/missing_names.h"
#include "cli/run/signals.h"
#include "symbolize/late_names.h"

struct options {
    struct call call;
    const char *input;
    bool trusts_paths;
    struct symbol_options symbols;
    struct outputs outputs;
};

static const struct flag matching[] = {
    {"trust-paths", 0, NULL, "with no build ID to check, use the file at the path",
     FLAG_SWITCH(struct options, trusts_paths)},
};

static const struct flag_group matching_flags = {"Matching", matching, ARRAY_LEN(matching), NULL};

static const struct flag_use flags[] = {
    {&symbol_flags, offsetof(struct options, symbols)},
    {&matching_flags, 0},
    {&output_flags, offsetof(struct options, outputs)},
    {&console_flags, offsetof(struct options, call.console)},
    {0},
};

static struct error *check(void *context)
{
    struct options *out = context;
    const struct arguments *arguments = &out->call.arguments;

    if (!arguments->words.len)
        return error_new("symbolize needs a pprof file, or - for stdin");
    if (arguments->words.len > 1)
        return error_new("symbolize takes one file, but '%s' follows: put -o before an output",
                         arguments->words.items[1]);
    out->input = arguments->words.items[0];
    TRY(console_check_usage(&out->call.console));
    outputs_follow_inputs(&out->outputs, arguments->words.items, arguments->words.len);
    outputs_add_default(&out->outputs);
    return outputs_check_usage(&out->outputs, NULL);
}

static struct error *read_and_name(struct options *options, struct profile **profile)
{
    struct console *console = &options->call.console;
    struct notice_sink notices = console_sink(console);
    struct input_options reading = {&notices, NULL, &options->symbols.debug,
                                    .needs_timeline = outputs_keep_timeline(&options->outputs)};
    struct late_names_result result;

    TRY(symbol_options_prepare(&options->symbols));
    TRY(outputs_check_paths(&options->outputs));
    TRY(input_read(options->input, &reading, profile));

    struct late_names_config config = {
        .symbolizer = {.debug = options->symbols.debug, .notices = notices},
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

static struct error *symbolize(void *context)
{
    struct options *options = context;
    AUTO_PROFILE struct profile *profile = NULL;

    signals_survive_failed_writes();
    TRY(read_and_name(options, &profile));
    rewrite_profile(profile, &options->symbols.rewrite);
    if (!outputs_write_and_tell(&options->outputs, profile, &options->call.console))
        options->call.status = STATUS_FAILED;
    return NULL;
}

static void release(void *context)
{
    struct options *options = context;

    symbol_options_free(&options->symbols);
    outputs_free(&options->outputs);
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
    .first_word.kind = VALUE_FILE,
    .options_size = sizeof(struct options),
    .check = check,
    .run = symbolize,
    .release = release,
};
