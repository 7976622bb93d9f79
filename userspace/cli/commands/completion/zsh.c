#include <stdio.h>
#include <string.h>

#include "base/embed.h"
#include "cli/commands/completion/script.h"

EMBED(zsh_fixed_part, "cli/assets/completion.zsh");

static void begin_command(const struct command *command)
{
    printf("    subcommands+=('%s:", command->name);
    script_print_text(command->summary, "");
    printf("')\n    [[ $1 != %s ]] || specs=(\n", command->name);
}

/* The ":MESSAGE:ACTION" of _arguments. */
static void print_action(const char *message, const struct offer *offer)
{
    putchar(':');
    script_print_text(message, ":");
    if (!strcmp(offer->kind, "text"))
        printf(": ");
    else if (!strcmp(offer->kind, "choice"))
        printf(":(%s)", offer->choices);
    else if (!strcmp(offer->kind, "list"))
        printf(":_sequence compadd - %s", offer->choices);
    else if (!strcmp(offer->kind, "pids"))
        printf(":_sequence _cbpfprof_pids");
    else
        printf(":_files%s", strcmp(offer->kind, "folder") ? "" : " -/");
}

/* The star lets a flag come again, which many may. */
static void print_spec(const char *dashes, const char *name, const char *joint,
                       const struct flag *flag)
{
    AUTO_OFFER struct offer offer = offer_for_flag(flag);

    printf("        '*%s%s%s[", dashes, name, flag->value_name ? joint : "");
    script_print_text(flag->help, "[]:\\");
    putchar(']');
    if (flag->value_name)
        print_action(flag->value_name, &offer);
    puts("'");
}

static void add_flag(const struct command *command, const struct flag *flag)
{
    (void)command;
    if (flag->short_name)
        print_spec("-", (char[]){flag->short_name, '\0'}, "+", flag);
    if (flag->name)
        print_spec("--", flag->name, "=", flag);
}

static void print_word(const char *place, struct value_hint hint)
{
    AUTO_OFFER struct offer offer = offer_for_word(hint);

    printf("        '%s", place);
    print_action(strcmp(offer.kind, "file") ? "argument" : "file", &offer);
    puts("'");
}

static void end_command(const struct command *command)
{
    if (command->first_word.kind || command->first_word.choices || command->later_words.kind)
        print_word("1", command->first_word);
    if (command->later_words.kind)
        print_word("*", command->later_words);
    puts("    )");
    if (command->takes_program)
        printf("    [[ $1 != %s ]] || takes_program=yes\n", command->name);
}

const struct shell zsh_shell = {"zsh", zsh_fixed_part, begin_command, add_flag, end_command};
