/* `help`: the commands, one command's flags, or all of it as a man page. */
#include <stdio.h>

#include "cli/commands.h"
#include "cli/commands/help/man.h"
#include "cli/report_print.h"

struct options {
    struct call call;
    bool wants_man;
    const struct command *topic; /* or NULL */
};

static const struct flag own[] = {
    {"man", 0, NULL, "print the man page, which has every command",
     FLAG_SWITCH(struct options, wants_man)},
};

static const struct flag_group own_flags = {"Format", own, ARRAY_LEN(own), NULL};
static const struct flag_use flags[] = {{&own_flags, 0}, {0}};

static struct error *check(void *context)
{
    struct options *options = context;
    const struct arguments *arguments = &options->call.arguments;

    if (arguments->rest)
        return error_new("help takes a command's name, with no -- before it");
    if (!arguments->words.len)
        return NULL;
    TRY(commands_find(arguments->words.items[0], &options->topic));
    if (arguments->words.len > 1)
        return error_new("help takes one command, but '%s' follows", arguments->words.items[1]);
    return NULL;
}

static void print_overview(void)
{
    printf("cbpfprof " PROGRAM_SUMMARY ".\n\nCommands:\n");
    for (const struct command *const *command = commands; *command; command++)
        printf("  %-10s %s\n", (*command)->name, (*command)->summary);
    printf("\nThe word '%s' may be left out. -V or --version prints the version.\n\n",
           record_command.name);
    command_print_help(&record_command);
}

static struct error *help(void *context)
{
    const struct options *options = context;

    if (options->wants_man) {
        man_print();
        return print_finish();
    }
    if (options->topic)
        command_print_help(options->topic);
    else
        print_overview();
    return NULL;
}

static const struct example examples[] = {
    {"cbpfprof help doctor", "What doctor does"},
    {"cbpfprof help --man | man -l -", "The man page, where it is not installed"},
    {0},
};

const struct command help_command = {
    .name = "help",
    .summary = "Show a command's flags and examples.",
    .usage = "[COMMAND] [FLAGS]",
    .flags = flags,
    .examples = examples,
    .first_word.kind = VALUE_COMMAND,
    .options_size = sizeof(struct options),
    .check = check,
    .run = help,
};
