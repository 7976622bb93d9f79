/* A bounded set of the IDs of files that gave trouble. A zeroed one is empty. */
#pragma once

#include "base/u64_map.h"

#define BAD_FILES_MAX 16384

struct bad_files {
    struct u64_map ids;
};

static inline void bad_files_free(struct bad_files *set)
{
    u64_map_free(&set->ids);
    *set = (struct bad_files){0};
}

static inline bool bad_files_has(const struct bad_files *set, uint64_t file_id)
{
    return u64_map_get(&set->ids, file_id);
}

/* A full set starts again, which costs each of its files one more try. */
static inline void bad_files_add(struct bad_files *set, uint64_t file_id)
{
    if (set->ids.len >= BAD_FILES_MAX && !bad_files_has(set, file_id))
        bad_files_free(set);
    u64_map_put(&set->ids, file_id, set);
}
