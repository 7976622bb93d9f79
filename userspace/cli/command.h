/* A command of the program. Adding one is a new file and a new row in main.c. */
#pragma once

#include "cli/flags.h"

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

struct command {
    const char *name;
    const char *summary;
    const char *usage; /* what follows the name */
    const struct flag_use *flags;
    const struct example *examples; /* a NULL command line ends them */

    /* `argv` ends in NULL and starts after the name. Returns the exit status. */
    int (*run)(char **argv);
};

extern const struct command record_command;
extern const struct command agent_command;
extern const struct command query_command;
extern const struct command top_command;
extern const struct command report_command;
extern const struct command annotate_command;
extern const struct command diff_command;
extern const struct command convert_command;
extern const struct command view_command;
extern const struct command stat_command;
extern const struct command list_command;
extern const struct command funcs_command;
extern const struct command symbolize_command;
extern const struct command doctor_command;

/* Prints the usage, flags and examples to stdout. */
void command_print_help(const struct command *command);
