/* What `stat` was asked to do. */
#pragma once

#include "cli/command.h"
#include "cli/flags/capture_flags.h"
#include "event/spec.h"

struct stat_options {
    struct call call;
    struct capture_options capture; /* only its target */
    VEC(const char *) event_lists;
    size_t repeats;
    uint64_t duration_ns; /* 0: until something else ends the run */
    uint64_t interval_ns; /* 0: only the total */
    const char *path;
    bool is_json;
    char **command; /* or NULL */
};

extern const struct flag_use stat_flags[];

/* The steps of the command, on a struct stat_options. */
void stat_options_set_defaults(void *options);
MUST_USE struct error *stat_options_check(void *options);
void stat_options_release(void *context);

/* Those of -e, or else the default ones. */
MUST_USE struct error *stat_options_events(const struct stat_options *options,
                                           struct event_specs *out);

/* "make -j8", "PID 12,13 on CPU 0". Caller frees. */
char *stat_options_target_text(const struct stat_options *options);
