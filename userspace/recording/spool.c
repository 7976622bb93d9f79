#include "recording/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

#define STEP_BYTES (256 * KIB)

static bool is_whole_file(int fd, struct span head)
{
    struct stat status;
    uint8_t start[64];

    return !fstat(fd, &status) && S_ISREG(status.st_mode) && head.len <= sizeof(start) &&
           lseek(fd, 0, SEEK_CUR) == (off_t)head.len &&
           pread(fd, start, head.len, 0) == (ssize_t)head.len &&
           !memcmp(start, head.data, head.len);
}

/* /tmp is often in memory, and a recording may be larger than that. */
static const char *choose_folder(void)
{
    const char *chosen = getenv("TMPDIR");

    if (chosen && *chosen)
        return chosen;
    return access("/var/tmp", W_OK) ? "/tmp" : "/var/tmp";
}

struct error *spool_input(int fd, struct span head, int *out)
{
    if (is_whole_file(fd, head)) {
        *out = fcntl(fd, F_DUPFD_CLOEXEC, 0);
        return *out < 0 ? error_errno(errno, "cannot read") : NULL;
    }

    const char *folder = choose_folder();
    AUTO_FREE char *path = xasprintf("%s/cbpfprof-XXXXXX", folder);
    AUTO_FREE uint8_t *buffer = xreallocarray(NULL, STEP_BYTES, 1);
    AUTO_FD int copy = mkostemp(path, O_CLOEXEC);

    if (copy < 0 || unlink(path))
        return error_errno(errno, "cannot keep a copy in %s (TMPDIR picks the folder)", folder);
    for (struct span step = head; step.len;) {
        TRY_CONTEXT(fd_write_all(copy, step.data, step.len),
                    "cannot keep a copy in %s (TMPDIR picks the folder)", folder);

        ssize_t got = TEMP_FAILURE_RETRY(read(fd, buffer, STEP_BYTES));

        if (got < 0)
            return error_errno(errno, "cannot read");
        step = (struct span){buffer, (size_t)got};
    }
    *out = TAKE_FD(copy);
    return NULL;
}
