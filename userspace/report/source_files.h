/* Finds the source files that a profile names, and only under folders that the user gave. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "base/error.h"

#define SOURCE_MAX_BYTES (8 * MIB)

struct source_folder {
    int fd;
    char *path; /* absolute, without symlinks or a last slash: "" is the root */
};

/* A zeroed one has no folders, and finds nothing. */
struct source_files {
    VEC(struct source_folder) folders;
    bool is_public_only; /* finds only what every user may read */
};

MUST_USE struct error *source_files_add_folder(struct source_files *files, const char *folder);
void source_files_free(struct source_files *files);

/* Reads the file that `name`, which is not trusted, stands for: the one with that full path if it
 * lies in a folder, or else the one that has the longest end of `name` as its path in a folder.
 * `text` loses any byte order mark, and has a NUL after it. The caller frees `*found_path`.
 * Where there is no such file, the error's `errnum` is ENOENT. */
MUST_USE struct error *source_files_read(const struct source_files *files, const char *name,
                                         struct bytes *text, char **found_path);
