/* A store's segments, opened ahead for a reader that is about to lose the right to open files. */
#pragma once

#include "store/folder.h"

/* A zeroed one is of an empty store. */
struct store_snapshot {
    struct segment_files segments;
    VEC(int) fds; /* one for each segment; a negated errno where it could not be opened */
};

/* Opens the segments that may hold a time between these two. */
MUST_USE struct error *store_snapshot_open(const char *folder, int64_t from_unix_ns,
                                           int64_t to_unix_ns, struct store_snapshot *out);
void store_snapshot_free(struct store_snapshot *snapshot);

/* As file_open_regular, for the segment at `index`. */
int store_snapshot_reopen(const struct store_snapshot *snapshot, size_t index);
