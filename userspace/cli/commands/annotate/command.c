/* `annotate`: one function's source lines and instructions, each with its share. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/name_hints.h"
#include "cli/commands.h"
#include "cli/commands/annotate/print.h"
#include "cli/flags/filter_flags.h"
#include "cli/flags/symbol_flags.h"
#include "cli/inputs.h"
#include "profile/frames.h"
#include "profile/levels.h"
#include "profile/namesakes.h"
#include "profile/values.h"
#include "report/amount.h"

#define DEFAULT_INPUT "cbpfprof.pb.gz"
#define MAX_CANDIDATES 20

struct options {
    struct call call;
    const char *binary;
    const char *sample_type;
    VEC(const char *) source_folders;
    unsigned long pick; /* from 1; or 0 */
    bool skips_code;
    bool shows_all;
    struct symbol_options symbols;
    struct filter_options filter;
};

static struct error *set_pick(void *settings, const struct flag *flag, const char *value)
{
    struct options *options = settings;

    (void)flag;
    options->pick = strtoul(value, NULL, 10);
    if (!options->pick || value[strspn(value, "0123456789")])
        return error_new("expected a number from 1 on");
    return NULL;
}

static struct error *add_folder(void *settings, const struct flag *flag, const char *value)
{
    struct options *options = settings;

    if (!strcmp(flag->name, "source-dir"))
        VEC_PUSH(&options->source_folders, value);
    else
        VEC_PUSH(&options->symbols.debug.folders, value);
    return NULL;
}

static const struct flag own[] = {
    {"binary", 0, "PATH", "the function's program or library", FLAG_TEXT(struct options, binary)},
    {"source-dir", 0, "DIR", "read source from this folder; repeatable", .set = add_folder,
     .is_repeatable = true},
    {"debug-dir", 0, "DIR", "also look here for binaries and debug files", .set = add_folder,
     .is_repeatable = true},
    {"pick", 0, "N", "of several functions with the name, the Nth hottest", .set = set_pick},
    {"sample-type", 0, "NAME", "the value to show, such as cpu or alloc_space",
     FLAG_TEXT(struct options, sample_type)},
    {"no-asm", 0, NULL, "show source lines only", FLAG_SWITCH(struct options, skips_code)},
    {"all", 0, NULL, "also show code that is far from any sample",
     FLAG_SWITCH(struct options, shows_all)},
};

static const struct flag_group own_flags = {"Annotation", own, ARRAY_LEN(own), NULL};

static const struct flag_use flags[] = {
    {&own_flags, 0},
    {&filter_flags, offsetof(struct options, filter)},
    {&console_flags, offsetof(struct options, call.console)},
    {0},
};

static struct error *check(void *context)
{
    struct options *out = context;
    struct arguments *arguments = &out->call.arguments;

    if (!arguments->words.len || !arguments->words.items[0][0])
        return error_new("annotate needs a function's name; `cbpfprof report` lists them");
    if (arguments->words.len == 1)
        VEC_PUSH(&arguments->words, DEFAULT_INPUT);
    return console_check_usage(&out->call.console);
}

static struct error *explain_unknown(const struct profile *profile, const char *name)
{
    struct name_hints hints = {.word = name};

    for (uint32_t i = 0; i < profile_function_count(profile); i++)
        name_hints_offer(&hints, profile_string(profile, profile_function(profile, i)->name));

    AUTO_FREE char *list = name_hints_text(&hints);

    return error_new("no sample has a function named '%s'%s", name,
                     list ?: "; `cbpfprof report` lists the functions");
}

static void list_candidates(struct console *console, const struct profile *profile, size_t value,
                            const struct function_matches *matches)
{
    int64_t total = profile_value_total(profile, value);

    for (size_t i = 0; i < matches->list.len && i < MAX_CANDIDATES; i++) {
        const struct annotated_function *match = &matches->list.items[i];
        const struct profile_function *function = profile_function(profile, match->function);

        console_tell(console, "  --pick %-2zu %6.2f%%  %s  %s:%" PRIu32 "  %s", i + 1,
                     amount_percent(match->total, total),
                     frames_text(profile, function->system_name ?: function->name),
                     function->filename ? profile_string(profile, function->filename) : "?",
                     function->start_line,
                     profile_string(profile, profile->mappings.items[match->mapping].path));
    }
}

/* The one function name that holds `part`; NULL if there is no such one, or `part` is a symbol. */
static const char *complete_name(const struct profile *profile, const char *part)
{
    const char *found = NULL;

    for (uint32_t i = 0; i < profile_function_count(profile); i++) {
        const struct profile_function *function = profile_function(profile, i);
        const char *name = profile_string(profile, function->name);

        if (!strcmp(profile_string(profile, function->system_name), part))
            return NULL;
        if (!strstr(name, part))
            continue;
        if (found && strcmp(found, name) != 0)
            return NULL;
        found = name;
    }
    return found;
}

static struct error *find(struct options *options, struct profile *profile, size_t value,
                          struct annotation *out)
{
    AUTO(function_matches_free) struct function_matches matches = {0};
    const char *name = options->call.arguments.words.items[0];
    const char *whole_name = complete_name(profile, name) ?: name;

    namesakes_tell_apart(profile, NULL, 0);
    function_matches_find(profile, value, whole_name, &matches);
    if (!matches.list.len)
        return explain_unknown(profile, name);
    if (options->pick ? options->pick > matches.list.len : matches.list.len > 1) {
        list_candidates(&options->call.console, profile, value, &matches);
        return error_new("'%s' names %zu function%s: choose with --pick, from 1 to %zu", name,
                         matches.list.len, matches.list.len > 1 ? "s" : "", matches.list.len);
    }
    annotation_build(profile, value, &matches, options->pick ? options->pick - 1 : 0, out);
    return NULL;
}

static struct error *annotate(void *context)
{
    struct options *options = context;
    struct notice_sink notices = console_sink(&options->call.console);
    struct input_options reading = {&notices, options->filter.filter, &options->symbols.debug,
                                    .needs_timeline = false};
    AUTO_PROFILE struct profile *profile = NULL;
    AUTO(source_texts_free) struct source_texts sources = {0};
    AUTO(annotation_free) struct annotation annotation = {0};
    AUTO(code_listing_free) struct code_listing listing = {0};
    size_t value;

    TRY(symbol_options_prepare(&options->symbols));
    VEC_FOR_EACH(folder, &options->source_folders)
        TRY(source_files_add_folder(&sources.folders, *folder));
    TRY(inputs_read(options->call.arguments.words.items + 1, options->call.arguments.words.len - 1,
                    &reading, &profile));
    TRY(profile_value_index(profile, options->sample_type, &value));
    TRY(levels_check_read(profile, value));
    TRY(find(options, profile, value, &annotation));
    source_texts_date(&sources, profile, annotation.function.mapping);

    struct code_config config = {{.debug = options->symbols.debug, .notices = notices},
                                 options->binary};
    const char *no_colour = getenv("NO_COLOR");
    struct annotation_page page = {profile,
                                   value,
                                   &annotation,
                                   &sources,
                                   options->shows_all,
                                   isatty(STDOUT_FILENO) && !(no_colour && no_colour[0])};

    if (!options->skips_code)
        TRY(code_listing_read(profile, &annotation, &config, &listing));
    annotation_print_source(&page);
    if (listing.rows.len)
        annotation_print_code(&page, &listing);
    if (fflush(stdout) || ferror(stdout))
        return error_errno(errno, "cannot write to stdout");
    if (listing.absence && (annotation.addresses.len || options->binary))
        console_warn(&options->call.console, "no disassembly: %s", listing.absence->message);
    else if (listing.absence)
        console_say(&options->call.console, "No disassembly: %s.", listing.absence->message);
    return NULL;
}

static void release(void *context)
{
    struct options *options = context;

    VEC_FREE(&options->source_folders);
    symbol_options_free(&options->symbols);
    filter_options_free(&options->filter);
}

static const struct example examples[] = {
    {"cbpfprof annotate parse_header", "From " DEFAULT_INPUT},
    {"cbpfprof annotate parse_header prod.pb.gz --binary ./server --source-dir ~/src/server",
     "A profile from another machine"},
    {0},
};

const struct command annotate_command = {
    .name = "annotate",
    .summary = "Show a function's source lines and instructions, each with its share.",
    .usage = "FUNCTION [FILE...] [FLAGS]",
    .flags = flags,
    .examples = examples,
    .later_words.kind = VALUE_FILE,
    .options_size = sizeof(struct options),
    .check = check,
    .run = annotate,
    .release = release,
};
