/* A compressed copy of kallsyms, for a profiler that runs for ever.
 *
 * The kernel takes 55 ms to print that file, and almost every interval meets a function that is
 * new to the cache. The copy takes about 1 MiB, and a look-up inflates only a few blocks of it. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "base/u64_list.h"

struct kallsyms_block {
    uint64_t first_address;
    uint64_t last_address; /* that its symbols may cover */
    size_t text_len;
    struct bytes packed;
};

/* A zeroed one is empty. */
struct kallsyms_snapshot {
    VEC(struct kallsyms_block) blocks;
    struct bytes text_bounds; /* the lines of _stext and _etext */
    struct u64_list load_ids; /* of the code that was loaded when it was taken; sorted */
};

/* Does what kallsyms_job does, but reads `path` only where the copy is missing, or older than the
 * loaded code that holds one of the addresses. */
MUST_USE struct error *kallsyms_snapshot_look_up(struct kallsyms_snapshot *snapshot,
                                                 const char *path, struct span input,
                                                 struct bytes *reply);

void kallsyms_snapshot_free(struct kallsyms_snapshot *snapshot);
