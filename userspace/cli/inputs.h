/* The files that a command reads: profiles, and perf's recordings. */
#pragma once

#include "base/notice.h"
#include "debuginfo/debug_search.h"
#include "profile/filter.h"
#include "profile/profile.h"

#define INPUT_STDIN "-"

struct input_options {
    const struct notice_sink *notices;
    const struct profile_filter *filter; /* or NULL */
    const struct debug_search *debug;    /* for a recording's binaries; or NULL */
    bool
        needs_timeline; /* otherwise a lone recording gets none, since that grows with its length */
    bool takes_empty_heap; /* a reading with no samples is no error */
};

/* What messages call `path`. */
const char *input_name(const char *path);

/* Reads one file as it is, without the filter. It may have no samples. An error is one line that
 * names the file, the place and the cause. */
MUST_USE struct error *input_read(const char *path, const struct input_options *options,
                                  struct profile **out);

/* Reads the files, keeps what passes the filter, and adds them up. A result with no samples is an
 * error. */
MUST_USE struct error *inputs_read(const char *const *paths, size_t count,
                                   const struct input_options *options, struct profile **out);
