#include "cli/command.h"

#include <stdio.h>

#define HELP_COLUMN 26

static void print_flag(const struct flag *flag)
{
    int width = flag->short_name ? printf("  -%c", flag->short_name) : printf("    ");

    if (flag->name)
        width += printf("%s --%s", flag->short_name ? "," : " ", flag->name);
    if (flag->value_name)
        width += printf(" %s", flag->value_name);
    printf("%*s %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", flag->help);
}

void command_print_help(const struct command *command)
{
    struct flag flag;

    printf("Usage: cbpfprof %s %s\n  %s\n", command->name, command->usage, command->summary);
    for (const struct flag_use *use = command->flags; use->group; use++) {
        printf("\n%s:\n", use->group->title);
        for (size_t i = 0; flag_group_get(use->group, i, &flag); i++)
            print_flag(&flag);
    }
    printf("\nExamples:\n");
    for (const struct example *example = command->examples; example->command_line; example++)
        printf("  # %s\n  %s\n", example->purpose, example->command_line);
}

struct error *command_parse(const struct command *command, char **argv, void *options)
{
    struct call *call = options;
    struct arguments *arguments = &call->arguments;

    call->argv = argv;
    if (command->set_defaults)
        command->set_defaults(options);
    TRY(flags_parse(command->flags, command->sets_own_flags ? NULL : options, argv, arguments));
    if (arguments->wants_help)
        return NULL;
    if (command->first_word.kind == VALUE_FILE || command->later_words.kind == VALUE_FILE) {
        for (char **word = TAKE(arguments->rest); word && *word; word++)
            VEC_PUSH(&arguments->words, *word);
    }
    return command->check ? command->check(options) : NULL;
}

void command_release(const struct command *command, void *options)
{
    if (command->release)
        command->release(options);
    VEC_FREE(&((struct call *)options)->arguments.words);
}

int command_run(const struct command *command, char **argv)
{
    AUTO_FREE struct call *call = xcalloc(1, command->options_size);
    struct error *error = call_blame_usage(call, command_parse(command, argv, call));

    if (!error && call->arguments.wants_help)
        command_print_help(command);
    else if (!error)
        error = command->run(call);
    if (error)
        call->status = console_fail(&call->console, call->status ?: STATUS_FAILED, error);
    command_release(command, call);
    return call->status;
}

struct error *call_blame_usage(struct call *call, struct error *error)
{
    if (error)
        call->status = STATUS_USAGE;
    return error;
}
