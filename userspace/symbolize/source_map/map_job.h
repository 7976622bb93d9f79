/* The worker's job that turns a script and its source map into a source table. */
#pragma once

#include "base/error.h"
#include "symbolize/source_map/script_text.h"

#define SOURCE_MAP_MAX_BYTES (64 * MIB)
#define SOURCE_MAP_PATH_BYTES 512

struct source_map_request {
    uint64_t digest; /* script_digest of what the script has to be */
    uint32_t width;
    uint32_t is_inline;
    char base[SOURCE_MAP_PATH_BYTES]; /* the path of the map, or of a script that holds its map */
};

/* Its files are a copy of the script's characters, and the map, for which the copy stands in where
 * the map is inline. The reply is empty where the copy is not that script, or it has no map. */
struct error *source_map_job(const int *fds, struct span input, struct bytes *reply);

/* The same from memory. It frees `json`. */
struct error *source_map_tabulate(struct bytes *json, const struct script_text *script,
                                  const char *base, struct bytes *table);

/* Reads a whole file into `out`, which is empty. */
struct error *source_map_read_file(int fd, size_t max_bytes, struct bytes *out);
