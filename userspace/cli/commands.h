/* The table of commands. */
#pragma once

#include "cli/command.h"

extern const struct command record_command;
extern const struct command agent_command;
extern const struct command query_command;
extern const struct command top_command;
extern const struct command report_command;
extern const struct command annotate_command;
extern const struct command diff_command;
extern const struct command convert_command;
extern const struct command view_command;
extern const struct command symbolize_command;
extern const struct command stat_command;
extern const struct command list_command;
extern const struct command funcs_command;
extern const struct command preload_command;
extern const struct command doctor_command;
extern const struct command completion_command;
extern const struct command help_command;

#define PROGRAM_SUMMARY "samples the stacks of every process with eBPF, and names them"

/* In the order of the help. NULL ends them. */
extern const struct command *const commands[];

MUST_USE struct error *commands_find(const char *name, const struct command **out);
