/* Finds the files in which a recording's processes described their generated code.
 *
 * A PID says nothing about today's process, so a perf map must have been written while the recorded
 * one lived. A jitdump must have the inode that its process mapped. */
#pragma once

#include "base/notice.h"
#include "recording/origin.h"

/* Set the first three, which are borrowed, and zero the rest. */
struct jit_files {
    const struct survey *survey;
    const struct recording_origin *origin;
    const struct notice_sink *notices;
    size_t warning_count;
};

/* Each returns a descriptor for the caller to close, or -1. `born_ns` is 0 where it is not known.
 */
int jit_files_open_perf_map(struct jit_files *files, uint32_t pid, uint64_t born_ns);
int jit_files_open_jitdump(struct jit_files *files, const struct code_region *region);
