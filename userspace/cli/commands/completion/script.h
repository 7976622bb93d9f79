/* A completion script is a fixed part in cli/assets/, in which the line "#TABLES" stands for what
 * the table of commands says. Each shell has its own spelling of that. */
#pragma once

#include "base/bytes.h"
#include "cli/command.h"

/* A value_hint with every default and table filled in. */
struct offer {
    const char *kind; /* text, file, folder, pids, choice or list */
    char *choices;    /* joined by spaces; "" for all but the last two kinds */
};

#define AUTO_OFFER AUTO(offer_free)

struct offer offer_for_word(struct value_hint hint);
struct offer offer_for_flag(const struct flag *flag);
void offer_free(struct offer *offer);

struct shell {
    const char *name;
    struct span (*fixed_part)(void);

    /* Called in this order for each command. */
    void (*begin_command)(const struct command *command);
    void (*add_flag)(const struct command *command, const struct flag *flag);
    void (*end_command)(const struct command *command);
};

extern const struct shell bash_shell;
extern const struct shell zsh_shell;
extern const struct shell fish_shell;

/* To stdout. */
void script_print(const struct shell *shell);

/* Prints `text` for the inside of single quotes, with a backslash before each of `special`. */
void script_print_text(const char *text, const char *special);
