/* `funcs`: the functions of a program, a library or the kernel that --probe can name. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/pattern.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/flags/symbol_flags.h"
#include "cli/report_print.h"
#include "symbolize/code/probe_functions.h"

struct options {
    struct call call;
    struct id_list pids;
    bool shows_symbols;
    struct symbol_options symbols;
};

static struct error *set_option(void *settings, const struct flag *flag, const char *value)
{
    struct options *options = settings;

    if (!strcmp(flag->name, "pid"))
        return id_list_parse(value, INT32_MAX, &options->pids);
    VEC_PUSH(&options->symbols.debug.folders, value);
    return NULL;
}

static const struct flag own[] = {
    {"mangled", 'm', NULL, "show every copy, with its offset in the file and its symbol",
     FLAG_SWITCH(struct options, shows_symbols)},
    {"pid", 'p', "PID", "look for FILE as this process sees it", .set = set_option,
     .hint.kind = VALUE_PIDS, .is_repeatable = true},
    {"debug-dir", 0, "DIR", "also look here for debug files", .set = set_option,
     .is_repeatable = true},
};

static const struct flag_group own_flags = {"Functions", own, ARRAY_LEN(own), NULL};

static const struct flag_use flags[] = {
    {&own_flags, 0},
    {&console_flags, offsetof(struct options, call.console)},
    {0},
};

static struct error *check(void *context)
{
    struct options *out = context;
    struct arguments *arguments = &out->call.arguments;
    struct pattern *pattern = NULL;

    if (!arguments->words.len || !arguments->words.items[0][0])
        return error_new("funcs needs a program, a library or the word " PROBE_KERNEL);
    if (arguments->words.len > 2)
        return error_new("unexpected argument '%s': funcs takes a file and one pattern",
                         arguments->words.items[2]);
    if (arguments->words.len == 1)
        VEC_PUSH(&arguments->words, "");

    const char *text = arguments->words.items[1];

    /* A glob's leading star says nothing in a pattern that is not anchored. */
    text = arguments->words.items[1] = text + strspn(text, "*");
    if (*text) {
        TRY_CONTEXT(pattern_compile(text, &pattern), "pattern '%s'", text);
        pattern_free(pattern);
    }
    return console_check_usage(&out->call.console);
}

static void print_line(const char *line)
{
    AUTO_FREE char *safe = text_for_terminal(line);

    puts(safe);
}

static void print_symbols(const struct function_list *list)
{
    VEC_FOR_EACH(function, &list->functions) {
        bool is_plain = !strcmp(function->symbol, function->signature);
        const char *at = function->flags & FUNCTION_IS_OLD_VERSION ? "@" : "@@";
        AUTO_FREE char *line =
            xasprintf("0x%08" PRIx64 "  %s%s%s%s%s%s", function->offset, function->symbol,
                      function->version[0] ? at : "", function->version, is_plain ? "" : "  ",
                      is_plain ? "" : function->signature,
                      function->flags & FUNCTION_IS_IFUNC ? "  [IFUNC]" : "");

        print_line(line);
    }
}

/* Returns how many IFUNCs it left out. */
static size_t print_titles(const struct function_list *list)
{
    AUTO(intern_free) struct intern seen = {0};
    size_t ifunc_count = 0;

    VEC_FOR_EACH(function, &list->functions) {
        AUTO_FREE char *title = probe_function_title(function);
        uint32_t count = intern_count(&seen);

        if (function->flags & FUNCTION_IS_IFUNC)
            ifunc_count++;
        else if (intern_add(&seen, title, strlen(title)) == count)
            print_line(title);
    }
    return ifunc_count;
}

static struct error *list_functions(void *context)
{
    struct options *options = context;
    const char *name = options->call.arguments.words.items[0];
    const char *pattern = options->call.arguments.words.items[1];
    struct notice_sink notices = console_sink(&options->call.console);
    AUTO(named_file_close) struct named_file file = NAMED_FILE_NONE;
    AUTO(function_list_free) struct function_list list = {0};
    struct function_source source = {NULL, &options->symbols.debug, &notices};
    size_t ifunc_count = 0;

    TRY(symbol_options_prepare(&options->symbols));
    if (strcmp(name, PROBE_KERNEL) != 0) {
        TRY(named_file_open(name, &options->pids, &file));
        source.file = &file;
        name = file.path;
    }
    TRY(probe_functions_read(&source, FUNCTIONS_MATCHING, pattern, &list));

    bool is_stripped = list.flags & FUNCTION_LIST_IS_STRIPPED;

    if (!list.functions.len)
        return error_new("%s has no function%s%s%s%s", name, *pattern ? " that matches '" : "s",
                         pattern, *pattern ? "'" : "",
                         is_stripped ? "; it is stripped, and no debug file was found" : "");
    if (options->shows_symbols)
        print_symbols(&list);
    else
        ifunc_count = print_titles(&list);
    TRY(print_finish());
    if (ifunc_count)
        console_tell(&options->call.console,
                     "Left out %zu IFUNC%s, which cannot be probed: see --mangled.", ifunc_count,
                     ifunc_count == 1 ? "" : "s");
    if (is_stripped)
        console_say(&options->call.console, "%s is stripped: these are only its exports.", name);
    if (list.flags & FUNCTION_LIST_IS_CUT)
        return error_new("%s has more names than one list holds: give a narrower pattern", name);
    return NULL;
}

static void release(void *context)
{
    struct options *options = context;

    VEC_FREE(&options->pids);
    symbol_options_free(&options->symbols);
}

static const struct example examples[] = {
    {"cbpfprof funcs ./server", "Every function of a program"},
    {"cbpfprof funcs libc '^pthread_'", "Those of a library that match a regular expression"},
    {"cbpfprof funcs kernel ^vfs_", "The kernel's"},
    {0},
};

const struct command funcs_command = {
    .name = "funcs",
    .summary = "List the functions that --probe can name.",
    .usage = "FILE [PATTERN] [FLAGS]",
    .flags = flags,
    .examples = examples,
    .first_word.kind = VALUE_FILE,
    .options_size = sizeof(struct options),
    .check = check,
    .run = list_functions,
    .release = release,
};
