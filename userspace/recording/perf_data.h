/* Reads a file of `perf record` as a profile, by playing it through a session. */
#pragma once

#include "base/bytes.h"
#include "base/notice.h"
#include "debuginfo/debug_search.h"
#include "profile/profile.h"

#define PERF_DATA_MAGIC_BYTES 8

/* All are borrowed. */
struct perf_data_input {
    int fd;           /* may be a pipe */
    struct span head; /* what was read from `fd` so far, or what that unpacked to */
    const struct notice_sink *notices;
    const struct debug_search *debug; /* or NULL */
    bool needs_timeline;
};

bool perf_data_recognizes(struct span head);

/* Runs a loop of its own. What the user should know of a file that is torn, or that lost records,
 * is in the profile's caveat. */
MUST_USE struct error *perf_data_read(const struct perf_data_input *input, struct profile **out);
