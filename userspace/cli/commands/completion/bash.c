#include <stdio.h>

#include "base/embed.h"
#include "cli/commands/completion/script.h"

EMBED(bash_fixed_part, "cli/assets/completion.bash");

static void begin_command(const struct command *command)
{
    printf("    commands+=(%s)\n    [[ $1 != %s ]] || offers=(\n", command->name, command->name);
}

static void print_row(const char *dashes, const char *name, const char *kind, const char *choices)
{
    printf("        [%s%s]='%s%s%s'\n", dashes, name, kind, *choices ? " " : "", choices);
}

static void add_flag(const struct command *command, const struct flag *flag)
{
    AUTO_OFFER struct offer offer = offer_for_flag(flag);
    const char *kind = flag->value_name ? offer.kind : "switch";

    (void)command;
    if (flag->short_name)
        print_row("-", (char[]){flag->short_name, '\0'}, kind, offer.choices);
    if (flag->name)
        print_row("--", flag->name, kind, offer.choices);
}

static void end_command(const struct command *command)
{
    AUTO_OFFER struct offer first = offer_for_word(command->first_word);
    AUTO_OFFER struct offer later = offer_for_word(command->later_words);

    print_row("", "first", first.kind, first.choices);
    print_row("", "later", later.kind, later.choices);
    if (command->takes_program)
        print_row("", "program", "yes", "");
    puts("    )");
}

const struct shell bash_shell = {"bash", bash_fixed_part, begin_command, add_flag, end_command};
