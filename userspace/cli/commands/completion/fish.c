#include <stdio.h>
#include <string.h>

#include "base/embed.h"
#include "cli/commands/completion/script.h"

EMBED(fish_fixed_part, "cli/assets/completion.fish");

static void print_description(const char *text)
{
    printf(" -d '");
    script_print_text(text, "\\");
    puts("'");
}

static void print_offer(const struct offer *offer)
{
    if (!strcmp(offer->kind, "file"))
        printf(" -F");
    else if (!strcmp(offer->kind, "choice"))
        printf(" -f -a '%s'", offer->choices);
    else if (!strcmp(offer->kind, "text"))
        printf(" -f");
    else
        printf(" -f -a '(__cbpfprof_%s %s)'", offer->kind, offer->choices);
}

static void begin_command(const struct command *command)
{
    printf("\ncomplete -c cbpfprof -n __cbpfprof_at_start -a %s", command->name);
    print_description(command->summary);
}

static void add_flag(const struct command *command, const struct flag *flag)
{
    AUTO_OFFER struct offer offer = offer_for_flag(flag);

    printf("complete -c cbpfprof -n '__cbpfprof_takes_flags %s'", command->name);
    if (flag->short_name)
        printf(" -s %c", flag->short_name);
    if (flag->name)
        printf(" -l %s", flag->name);
    if (flag->value_name) {
        printf(" -r");
        print_offer(&offer);
    }
    print_description(flag->help);
}

static void end_command(const struct command *command)
{
    bool has_files =
        command->first_word.kind == VALUE_FILE || command->later_words.kind == VALUE_FILE;
    AUTO_OFFER struct offer first = offer_for_word(command->first_word);

    if (command->takes_program) {
        printf("complete -c cbpfprof -n '__cbpfprof_in_program %s' -a '(__cbpfprof_program)'\n",
               command->name);
    } else if (has_files) {
        printf("complete -c cbpfprof -n '__cbpfprof_in %s' -F\n", command->name);
    } else if (*first.choices) {
        printf("complete -c cbpfprof -n '__cbpfprof_follows %s'", command->name);
        print_offer(&first);
        putchar('\n');
    }
}

const struct shell fish_shell = {"fish", fish_fixed_part, begin_command, add_flag, end_command};
