#include "store/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/own_limits.h"

#define SECOND_NS ((int64_t)NS_PER_SECOND)
#define SPARE_DESCRIPTORS 64

struct error *store_snapshot_open(const char *folder, int64_t from_unix_ns, int64_t to_unix_ns,
                                  struct store_snapshot *out)
{
    AUTO_FD int folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_VEC struct segment_files all = {0};

    if (folder_fd < 0)
        return error_errno(errno, "cannot read the store %s", folder);
    TRY_CONTEXT(segment_files_list(folder_fd, &all), "store %s", folder);
    own_limit_raise(RLIMIT_NOFILE, all.len + SPARE_DESCRIPTORS);
    VEC_FOR_EACH(segment, &all) {
        if (segment->from_unix_s * SECOND_NS > to_unix_ns ||
            segment->to_unix_s * SECOND_NS < from_unix_ns)
            continue;

        struct segment_name name = segment_file_name(segment);
        AUTO_FREE char *path = xasprintf("%s/%s", folder, name.text);
        int fd = file_open_regular(AT_FDCWD, path);

        if (fd < 0 && errno == EMFILE)
            return error_new("store %s: that range has over %zu segments, the limit on open files: "
                             "ask for less",
                             folder, out->fds.len);
        VEC_PUSH(&out->fds, fd < 0 ? -errno : fd);
        VEC_PUSH(&out->segments, *segment);
    }
    return NULL;
}

void store_snapshot_free(struct store_snapshot *snapshot)
{
    VEC_FOR_EACH(fd, &snapshot->fds)
        fd_close(fd);
    VEC_FREE(&snapshot->fds);
    VEC_FREE(&snapshot->segments);
}

int store_snapshot_reopen(const struct store_snapshot *snapshot, size_t index)
{
    int fd = snapshot->fds.items[index];

    if (fd < 0) {
        errno = -fd;
        return -1;
    }
    return lseek(fd, 0, SEEK_SET) < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
}
