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
