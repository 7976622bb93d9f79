#include "cli/commands.h"

#include <string.h>

#include "base/nearest.h"
#include "format/formats.h"

const struct command *const commands[] = {
    &record_command,     &agent_command,   &query_command,
    &top_command,        &report_command,  &annotate_command,
    &diff_command,       &convert_command, &view_command,
    &symbolize_command,  &stat_command,    &list_command,
    &funcs_command,      &preload_command, &doctor_command,
    &completion_command, &help_command,    NULL,
};

/* Words that are commands in other programs, perf among them. */
static const struct {
    const char *word;
    const char *ours;
} habits[] = {
    {"version", "--version"},
    {"man", "help --man"},
    {"script", "convert FILE --perf-script -"},
    {"probe", "--probe FILE:SYMBOL"},
};

static struct error *explain_unknown(const char *name, const char *nearest)
{
    for (size_t i = 0; i < ARRAY_LEN(habits); i++) {
        if (!strcmp(name, habits[i].word))
            return error_new("unknown command '%s': use `cbpfprof %s`", name, habits[i].ours);
    }
    if (nearest)
        return error_new("unknown command '%s': did you mean '%s'?", name, nearest);
    if (format_by_extension(name))
        return error_new("unknown command '%s': put report or view before a profile to read it, or "
                         "-o to write it",
                         name);
    return error_new("unknown command '%s': see --help, or put -- before a program to profile it",
                     name);
}

struct error *commands_find(const char *name, const struct command **out)
{
    struct nearest search = {.word = name};

    for (const struct command *const *command = commands; *command; command++) {
        *out = *command;
        if (!strcmp((*command)->name, name))
            return NULL;
        nearest_offer(&search, (*command)->name);
    }
    return explain_unknown(name, search.best);
}
