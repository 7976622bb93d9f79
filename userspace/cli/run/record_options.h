/* What `record` was asked to do. */
#pragma once

#include "cli/command.h"
#include "cli/flags/capture_flags.h"
#include "cli/flags/symbol_flags.h"
#include "cli/outputs.h"

#define RECORD_DEFAULT_FREQUENCY_HZ 99
#define RECORD_MIN_INTERVAL_MS 100

struct time_options {
    uint64_t duration_ns; /* 0: until something else ends the run */
    uint64_t interval_ns; /* 0: one profile */
    bool paused;
    bool timeline;
};

struct record_options {
    struct call call;
    struct capture_options capture;
    struct time_options time;
    struct symbol_options symbols;
    struct outputs outputs;
    const char *stats_path; /* or NULL */
    char **command;         /* or NULL */
};

extern const struct flag_use record_flags[];

/* The steps of the command, on a struct record_options. */
void record_options_set_defaults(void *options);
MUST_USE struct error *record_options_check(void *options);
void record_options_release(void *context);

/* Refuses a --sample-type that the recording will not have. Events must have been resolved. */
MUST_USE struct error *record_options_check_sample_type(const struct record_options *options);
