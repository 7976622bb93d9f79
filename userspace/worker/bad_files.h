/* A bounded set of the IDs of files that gave trouble. A zeroed one is empty. */
#pragma once

#include "base/u64_map.h"
#include "worker/worker.h"

#define BAD_FILES_MAX 16384

struct bad_files {
    struct u64_map sentences;
};

void bad_files_free(struct bad_files *set);
bool bad_files_has(const struct bad_files *set, uint64_t file_id);

/* For good. A full set starts again, which costs each of its files one more try. */
void bad_files_add(struct bad_files *set, uint64_t file_id);

/* Until a review that comes worker_retry_pause_ns later. `task` tells what failed from other
 * work on the file. */
void bad_files_suspend(struct bad_files *set, uint64_t file_id, uint64_t task, uint64_t now_ns);

/* Takes out a suspended file whose time is up, and returns whether it did. */
bool bad_files_review(struct bad_files *set, uint64_t file_id, uint64_t now_ns);

/* Once the task that failed has worked, a served suspension no longer lengthens the next. */
void bad_files_acquit(struct bad_files *set, uint64_t file_id, uint64_t task);
