/* Finds the program or library that a person names, as some processes would see it. */
#pragma once

#include "base/error.h"
#include "base/id_list.h"

struct named_file {
    int fd;
    int root_fd;        /* AT_FDCWD where it is ours */
    char *path;         /* in that root */
    bool is_mapped;     /* by one of the processes */
    uint32_t other_pid; /* a process that maps another file by this name, or 0 */
};

#define NAMED_FILE_NONE                                                                            \
    {                                                                                              \
        .fd = -1, .root_fd = -1                                                                    \
    }

/* What one of `pids` maps comes first. Otherwise a path is in the first one's root, which no
 * symlink leaves, and a bare name is sought in its folder, its PATH and its loader's cache. Without
 * `pids` those are ours. `out` needs closing whatever the result. */
MUST_USE struct error *named_file_open(const char *name, const struct id_list *pids,
                                       struct named_file *out);
void named_file_close(struct named_file *file);

/* The file that execvp would run, or -1. */
int named_file_open_command(const char *name);
