/* What `agent` was asked to do, by flags, variables and its config file. */
#pragma once

#include "agent/settings.h"
#include "cli/commands/agent/config.h"
#include "cli/console.h"
#include "cli/flags/capture_flags.h"
#include "cli/flags/symbol_flags.h"

struct agent_options {
    struct agent_settings settings; /* points into the rest; its last holder frees it all */
    struct config config;
    struct capture_options capture;
    struct symbol_options symbols;
    struct console console;
    unsigned streams; /* a bit for each stream_id that --collect names */
    char *session_key;
    char *mode_key;
};

extern const struct flag_use agent_flags[];

/* The caller holds its `settings`. */
struct agent_options *agent_options_new(void);

/* Every error is wrong usage. */
MUST_USE struct error *agent_options_load(struct agent_options *options, char **argv);

/* Tells of settings that were loaded but have no effect. */
void agent_options_warn(const struct agent_options *options, const struct notice_sink *notices);
