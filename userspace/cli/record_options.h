/* What `record` was asked to do. */
#pragma once

#include "cli/capture_flags.h"
#include "cli/console.h"
#include "cli/outputs.h"
#include "cli/symbol_flags.h"

#define RECORD_DEFAULT_FREQUENCY_HZ 99

struct time_options {
    uint64_t duration_ns; /* 0: until something else ends the run */
    uint64_t interval_ns; /* 0: one profile */
    bool paused;
    bool timeline;
};

struct record_options {
    struct capture_options capture;
    struct time_options time;
    struct symbol_options symbols;
    struct outputs outputs;
    const char *stats_path; /* or NULL */
    struct console console;
    char **command; /* or NULL */
    bool wants_help;
};

extern const struct flag_use record_flags[];

/* Every error is wrong usage. `out` points into `argv`, and must be freed in either case. */
MUST_USE struct error *record_options_parse(char **argv, struct record_options *out);

MUST_USE struct error *record_interval_parse(const char *text, uint64_t *out_ns);

/* Refuses a --sample-type that the recording will not have. Events must have been resolved. */
MUST_USE struct error *record_options_check_sample_type(const struct record_options *options);

void record_options_free(struct record_options *options);
