/* Names the frames of a saved profile, whose processes are gone and whose paths anyone wrote.
 *
 * A frame with no name gets one. A frame with only a symbol keeps its name, and gains its line and
 * the functions inlined there. Nothing else changes. */
#pragma once

#include "base/error.h"
#include "symbolize/symbolizer.h"

struct late_names_config {
    struct symbolizer_config symbolizer;
    bool trusts_paths;    /* for a mapping with no build ID, use whatever file has its path */
    bool gives_stand_ins; /* a location with no line and no symbol becomes `libz.so.1+0x3a40` */
};

/* Counts of locations. */
struct late_names_result {
    size_t unnamed; /* beforehand */
    size_t named;
    size_t given_lines; /* of those that had a name */
};

/* Runs a loop of its own until all is done. A file that is missing or bad is no error. */
MUST_USE struct error *late_names_apply(struct profile *profile,
                                        const struct late_names_config *config,
                                        struct late_names_result *out);

/* A build ID goes into paths and URLs, so anything but hex gives NULL. Caller frees. */
char *late_names_clean_build_id(const char *text);

/* Opens a regular file by an absolute path from a profile, or gives -1. Files in /proc and /sys
 * pass for regular ones, but reading them can have effects, so they give -1 too. */
int late_names_open_file(const char *path);
