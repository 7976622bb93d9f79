/* What `stat` was asked to do. */
#pragma once

#include "cli/capture_flags.h"
#include "cli/console.h"
#include "event/spec.h"

struct stat_options {
    struct capture_options capture; /* only its target */
    VEC(const char *) event_lists;
    size_t repeats;
    uint64_t duration_ns; /* 0: until something else ends the run */
    uint64_t interval_ns; /* 0: only the total */
    const char *path;
    bool is_json;
    struct console console;
    char **command; /* or NULL */
    bool wants_help;
};

extern const struct flag_use stat_flags[];

/* Every error is wrong usage. `out` points into `argv`, and must be freed in either case. */
MUST_USE struct error *stat_options_parse(char **argv, struct stat_options *out);

/* Those of -e, or else the default ones. */
MUST_USE struct error *stat_options_events(const struct stat_options *options,
                                           struct event_specs *out);

/* "make -j8", "PID 12,13 on CPU 0". Caller frees. */
char *stat_options_target_text(const struct stat_options *options);

void stat_options_free(struct stat_options *options);
