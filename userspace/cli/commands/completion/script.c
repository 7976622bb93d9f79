#include "cli/commands/completion/script.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "event/generic.h"

#define TABLES_LINE "#TABLES\n"

static void add_choice(struct offer *offer, const char *choice)
{
    AUTO_FREE char *before = offer->choices;

    offer->choices = xasprintf("%s%s%s", before, *before ? " " : "", choice);
}

struct offer offer_for_word(struct value_hint hint)
{
    static const char *const kinds[] = {
        [VALUE_TEXT] = "text",      [VALUE_FILE] = "file", [VALUE_FOLDER] = "folder",
        [VALUE_PIDS] = "pids",      [VALUE_LIST] = "list", [VALUE_EVENTS] = "list",
        [VALUE_COMMAND] = "choice",
    };
    struct offer offer = {hint.kind == VALUE_TEXT && hint.choices ? "choice" : kinds[hint.kind],
                          xstrdup(hint.choices ?: "")};
    struct generic_event event;

    /* The cache events are many, and few hosts have most of them. */
    for (size_t i = 0; hint.kind == VALUE_EVENTS && generic_event_at(i, &event); i++) {
        if (event.kind != EVENT_CACHE)
            add_choice(&offer, event.name);
    }
    for (size_t i = 0; hint.kind == VALUE_COMMAND && commands[i]; i++)
        add_choice(&offer, commands[i]->name);
    return offer;
}

struct offer offer_for_flag(const struct flag *flag)
{
    const char *name = flag->hint.kind == VALUE_TEXT && flag->value_name ? flag->value_name : "";
    struct value_hint hint = flag->hint;

    if (!strcmp(name, "FILE") || !strcmp(name, "PATH"))
        hint.kind = VALUE_FILE;
    else if (!strcmp(name, "DIR"))
        hint.kind = VALUE_FOLDER;
    return offer_for_word(hint);
}

void offer_free(struct offer *offer)
{
    free(offer->choices);
}

void script_print_text(const char *text, const char *special)
{
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

static void print_command(const struct shell *shell, const struct command *command)
{
    static const struct flag help = {"help", 'h', NULL, "show the flags and examples", .set = NULL};
    struct flag flag;

    shell->begin_command(command);
    for (const struct flag_use *use = command->flags; use->group; use++) {
        for (size_t i = 0; flag_group_get(use->group, i, &flag); i++)
            shell->add_flag(command, &flag);
    }
    shell->add_flag(command, &help);
    shell->end_command(command);
}

void script_print(const struct shell *shell)
{
    const char *text = (const char *)shell->fixed_part().data;
    const char *tables = strstr(text, TABLES_LINE);

    printf("%.*s", (int)(tables - text), text);
    for (const struct command *const *command = commands; *command; command++)
        print_command(shell, *command);
    fputs(tables + strlen(TABLES_LINE), stdout);
}
