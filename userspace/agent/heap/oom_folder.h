/* The folder that keeps the last heap profiles of processes that were killed for lack of memory.
 * Every call here may block on its disk. */
#pragma once

#include <stdint.h>

#include "base/bytes.h"
#include "base/error.h"

/* Past any of these the oldest files go. The first keeps a program that is killed again and again
 * from pushing out the files of the others. */
#define OOM_FILES_PER_PROGRAM 4
#define OOM_FILES_MAX 32
#define OOM_FOLDER_MAX_BYTES (64 * MIB)

/* `oom` in the store's folder, or with NULL in the user's cache. Caller frees. */
char *oom_folder_default(const char *store_folder);

/* Makes the folder, private, where it is missing. Fails where we cannot write to it, or others can.
 */
MUST_USE struct error *oom_folder_prepare(const char *folder);

/* Names sort by their time. `comm` may hold any bytes. Caller frees. */
char *oom_file_name(int64_t unix_ns, uint32_t pid, const char *comm);

/* Adds a private file, which appears whole. Then removes what is past the limits, of the files that
 * have such a name. */
MUST_USE struct error *oom_folder_add(const char *folder, const char *name, struct span contents);
