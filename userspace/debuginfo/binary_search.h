/* The search for a binary of which only the build ID and a path are known. It yields candidates,
 * which identify_job has to look at. */
#pragma once

#include "debuginfo/debug_paths.h"
#include "debuginfo/downloads.h"

struct binary_search {
    char *build_id;
    struct debug_origin origin;
    int given_fd;
    struct debug_paths paths;
    size_t next_path;
    size_t next_download;
    int candidate_fd;
    const char *candidate_path;
    uint64_t awaited_download;
};

/* Copies `build_id` and the descriptor of `origin`, which comes first; borrows the rest of it. */
struct binary_search *binary_search_new(const struct debug_origin *origin, const char *build_id);
void binary_search_free(struct binary_search *search);

/* Sets the candidate. Where there is none, but a download that is worth waiting for, it sets
 * `awaited_download`; call again after that. */
bool binary_search_next(struct binary_search *search, struct downloads *downloads);

/* Takes identify_job's reply on the candidate. Returns the file for the names job, which the
 * caller closes, or -1 for another build. */
int binary_search_accept(struct binary_search *search, struct span reply);
