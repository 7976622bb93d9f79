#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

void fd_close(int *fd)
{
    int saved_errno = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved_errno;
}

struct error *fd_read_all(int fd, size_t max_bytes, struct bytes *out)
{
    size_t start = out->len;

    for (;;) {
        VEC_RESERVE(out, 4 * KIB);

        ssize_t got = read(fd, out->items + out->len, out->capacity - out->len - 1);

        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return error_errno(errno, "cannot read");
        out->len += (size_t)got;
        out->items[out->len] = '\0';
        if (out->len - start > max_bytes)
            return error_new("larger than the limit of %zu bytes", max_bytes);
        if (!got)
            return NULL;
    }
}

struct error *fd_write_all(int fd, const void *data, size_t len)
{
    for (size_t done = 0; done < len;) {
        ssize_t written = write(fd, (const uint8_t *)data + done, len - done);

        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return error_errno(errno, "cannot write");
    }
    return NULL;
}

struct error *file_read(const char *path, size_t max_bytes, struct bytes *out)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return error_errno(errno, "%s", path);
    TRY_CONTEXT(fd_read_all(fd, max_bytes, out), "%s", path);
    return NULL;
}

static int locate(int root_fd, const char *path)
{
    struct open_how how = {
        .flags = O_PATH | O_CLOEXEC,
        .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS,
    };

    if (root_fd == AT_FDCWD)
        return open(path, O_PATH | O_CLOEXEC);
    return (int)syscall(SYS_openat2, root_fd, path, &how, sizeof(how));
}

int file_open_regular(int root_fd, const char *path)
{
    AUTO_FD int place = locate(root_fd, path);
    struct stat status;
    char link[32];

    if (place < 0 || fstat(place, &status))
        return -1;
    if (!S_ISREG(status.st_mode)) {
        errno = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
        return -1;
    }
    snprintf(link, sizeof(link), "/proc/self/fd/%d", place);
    /* O_NONBLOCK: a lease on the file must not make us wait. */
    return open(link, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}
