/* A command of the program. Adding one is a new folder in commands/ and a new row in commands.c.
 * Its help, its part of the man page and its completion all come from this description. */
#pragma once

#include "cli/console.h"
#include "cli/flags/flags.h"

enum exit_status {
    STATUS_DONE = 0,
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
    STATUS_NOT_EXECUTABLE = 126,
    STATUS_NOT_FOUND = 127,
    STATUS_SIGNAL_BASE = 128,
};

struct example {
    const char *command_line;
    const char *purpose;
};

/* The first member of every command's options. */
struct call {
    char **argv; /* ends in NULL, and starts after the command's name */
    struct arguments arguments;
    struct console console;
    int status; /* to exit with. An error that leaves it at STATUS_DONE gives STATUS_FAILED */
};

struct command {
    const char *name;
    const char *summary;
    const char *usage; /* what follows the name */
    const struct flag_use *flags;
    const struct example *examples; /* a NULL command line ends them */

    /* Where the words may be files, those after "--" are words too. */
    struct value_hint first_word, later_words;
    bool takes_program; /* after "--" */

    /* `run` reads `argv` again, so the flags are not set; the options are a bare struct call. */
    bool sets_own_flags;

    /* The steps, in order; the flags are set after the first. All but `run` may be NULL. */
    size_t options_size;
    void (*set_defaults)(void *options);
    struct error *(*check)(void *options); /* every error is wrong usage */
    struct error *(*run)(void *options);
    void (*release)(void *options);
};

/* The steps before `run`, on zeroed `options`. These point into `argv`, and must be released in
 * either case. */
MUST_USE struct error *command_parse(const struct command *command, char **argv, void *options);
void command_release(const struct command *command, void *options);

/* Takes all the steps or prints the help, prints any error, and returns the exit status. */
int command_run(const struct command *command, char **argv);

/* Prints the usage, flags and examples to stdout. */
void command_print_help(const struct command *command);

/* Makes `error`, which may be NULL, count as wrong usage although `run` found it. */
MUST_USE struct error *call_blame_usage(struct call *call, struct error *error);
