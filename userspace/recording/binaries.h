/* Finds the programs and libraries that a recording's processes mapped.
 *
 * With a build ID, any file that has it will do: the one at the recorded path, in perf's cache, or
 * in a debug folder. Without one, the file at the path must have the mapped inode, and must not
 * have changed since. A sandboxed worker reads the build IDs. */
#pragma once

#include "base/notice.h"
#include "debuginfo/debug_search.h"
#include "profile/profile.h"
#include "recording/kernel.h"

struct binaries;

/* All are borrowed. */
struct binaries_config {
    const struct survey *survey;
    const struct recording_origin *origin;
    const struct debug_search *debug;
};

MUST_USE struct error *binaries_new(const struct binaries_config *config, struct binaries **out);
void binaries_free(struct binaries *binaries);

/* Each returns a descriptor for the caller to close, or -1. */
int binaries_open(struct binaries *binaries, const struct code_region *region);
int binaries_open_vdso(struct binaries *binaries, struct recorded_kernel *kernel);

/* Says why the profile's files that were not found have no names, and gives them their recorded
 * build IDs, by which `symbolize` can name them later. */
void binaries_explain(const struct binaries *binaries, struct profile *profile,
                      const struct notice_sink *notices);
