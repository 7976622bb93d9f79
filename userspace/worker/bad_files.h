/* The one retry scheme over the worker: a bounded set of the files whose jobs have failed. A file
 * is in it for good, or is suspended until its job is worth another try. A zeroed set is empty. */
#pragma once

#include "base/u64_map.h"
#include "worker/worker.h"

#define BAD_FILES_MAX 16384

struct bad_files {
    struct u64_map faults;
};

void bad_files_free(struct bad_files *set);
bool bad_files_has(const struct bad_files *set, uint64_t file_id);
bool bad_files_has_for_good(const struct bad_files *set, uint64_t file_id);

/* For good. A full set starts again, which costs each of its files one more try. */
void bad_files_add(struct bad_files *set, uint64_t file_id);

/* Keeps the file in the set for worker_retry_pause_ns, which grows with each suspension. `task` is
 * any number that tells the job that failed from the file's other jobs. */
void bad_files_suspend(struct bad_files *set, uint64_t file_id, uint64_t task, uint64_t now_ns);

/* Takes out a suspended file whose time is up, and returns whether it did. */
bool bad_files_review(struct bad_files *set, uint64_t file_id, uint64_t now_ns);

/* Call it when a job has worked. If it is the one that had failed, the pauses start short again. */
void bad_files_acquit(struct bad_files *set, uint64_t file_id, uint64_t task);
