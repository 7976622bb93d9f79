#include "cli/commands/help/man.h"

#include <stdio.h>

#include "base/embed.h"
#include "cli/commands.h"

#define PROSE_DATE "2026-12-25" /* of the last change to the two files below */

EMBED(man_start, "cli/assets/man_start.roff");
EMBED(man_end, "cli/assets/man_end.roff");

/* roff would set these as typographers do, and a command that is copied from the page would fail.
 */
static const char *escape(char letter)
{
    switch (letter) {
    case '-':
        return "\\-";
    case '\\':
        return "\\e";
    case '\'':
        return "\\(aq";
    case '"':
        return "\\(dq";
    case '`':
        return "\\(ga";
    case '^':
        return "\\(ha";
    case '~':
        return "\\(ti";
    default:
        return NULL;
    }
}

/* Only `text` is escaped. */
static void print(const char *before, const char *text, const char *after)
{
    printf("%s%s", before, *text == '.' ? "\\&" : "");
    for (; *text; text++) {
        if (escape(*text))
            fputs(escape(*text), stdout);
        else
            putchar(*text);
    }
    fputs(after, stdout);
}

static void print_usage(const struct command *command)
{
    print("\\fBcbpfprof ", command->name, "\\fR ");
    print("", command->usage, "\n");
}

static void print_flag(const struct flag *flag)
{
    puts(".TP");
    if (flag->short_name)
        printf("\\fB\\-%c\\fR%s", flag->short_name, flag->name ? ", " : "");
    if (flag->name)
        print("\\fB\\-\\-", flag->name, "\\fR");
    if (flag->value_name)
        print(" \\fI", flag->value_name, "\\fR");
    print("\n", flag->help, "\n");
}

static void print_command(const struct command *command)
{
    struct flag flag;

    print(".SS ", command->name, "\n");
    print_usage(command);
    print(".PP\n", command->summary, "\n");
    for (const struct flag_use *use = command->flags; use->group; use++) {
        print(".PP\n", use->group->title, ":\n.RS 4\n.PD 0\n");
        for (size_t i = 0; flag_group_get(use->group, i, &flag); i++)
            print_flag(&flag);
        puts(".PD\n.RE");
    }
    puts(".PP\nExamples:\n.RS 4\n.EX");
    for (const struct example *example = command->examples; example->command_line; example++) {
        print("# ", example->purpose, "\n");
        print("", example->command_line, "\n");
    }
    puts(".EE\n.RE");
}

void man_print(void)
{
    puts(".TH CBPFPROF 1 " PROSE_DATE " \"cbpfprof " CBPFPROF_VERSION
         "\" \"User Commands\"\n.nr HY 0\n.nh\n.ad l");
    puts(".SH NAME\ncbpfprof \\- " PROGRAM_SUMMARY "\n.SH SYNOPSIS\n.nf");
    for (const struct command *const *command = commands; *command; command++)
        print_usage(*command);
    puts(".fi");
    fputs((const char *)man_start().data, stdout);
    puts(".SH COMMANDS");
    for (const struct command *const *command = commands; *command; command++)
        print_command(*command);
    fputs((const char *)man_end().data, stdout);
}
