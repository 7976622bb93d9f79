/* Where the files that go with a binary may be, and which of them may be shown to a worker.
 *
 * A binary chooses the names, so they are hostile. Those of a container's binary lead only into
 * that container, and into the host's debug folders. */
#pragma once

#include "base/vec.h"
#include "debuginfo/companions.h"
#include "debuginfo/debug_search.h"

struct debug_path {
    int root_fd; /* borrowed; AT_FDCWD for the host */
    char *path;
    bool is_in_debug_folder;
};

struct debug_paths {
    struct debug_path *items;
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

/* The binary on whose behalf the search is made. All is borrowed. */
struct debug_origin {
    const struct debug_search *search;
    int fd;      /* or -1 */
    int root_fd; /* AT_FDCWD for the host */
    const char *path;
};

/* Appends the candidates, best first. `debug_file` is the one in use, or NULL. */
void debug_paths_of_companion(const struct debug_origin *origin,
                              const struct debug_path *debug_file,
                              const struct companion_query *query, struct debug_paths *out);

/* `name` appended to a build ID's entry in perf's cache; NULL where there is none. Caller frees. */
char *debug_perf_cache_path(const char *build_id, const char *name);

/* Appends the places in the debug folders and in perf's cache that may hold the binary, then those
 * of its debug file. */
void debug_paths_of_binary(const struct debug_origin *origin, const char *build_id,
                           struct debug_paths *out);

/* Gives -1 unless it is an ELF file in an ordinary file system, and not the binary itself. Outside
 * the debug folders it must also be readable by all, or belong to the binary's owner. */
int debug_path_open(const struct debug_origin *origin, const struct debug_path *candidate);

bool debug_is_build_id(const char *text);
void debug_paths_free(struct debug_paths *paths);
