/* Descriptors that close by scope, and bounded reads of whole files. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

/* For an `int` that holds a descriptor or a negative number. */
#define AUTO_FD AUTO(fd_close)

#define TAKE_FD(fd)                                                                                \
    ({                                                                                             \
        int taken_fd_ = (fd);                                                                      \
        (fd) = -1;                                                                                 \
        taken_fd_;                                                                                 \
    })

/* Closes `*fd` unless it is negative, and sets it to -1. Keeps errno. */
void fd_close(int *fd);

/* Appends what is left of `fd` to `out`, then a NUL that `out->len` does not count. */
MUST_USE struct error *fd_read_all(int fd, size_t max_bytes, struct bytes *out);

MUST_USE struct error *fd_write_all(int fd, const void *data, size_t len);

/* As fd_read_all, for a path that we trust, such as one in /proc or /sys. */
MUST_USE struct error *file_read(const char *path, size_t max_bytes, struct bytes *out);

/* Opens `path` for reading only if it is a regular file, so that a FIFO cannot block us and a
 * device sees no open. With a `root_fd`, neither the path nor its symlinks can leave that folder.
 * With AT_FDCWD it is an ordinary path. Returns -1 and sets errno on failure. */
int file_open_regular(int root_fd, const char *path);
