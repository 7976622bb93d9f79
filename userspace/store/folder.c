#include "store/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"

#define MAX_SECONDS (INT64_MAX / NS_PER_SECOND)

struct segment_name segment_file_name(const struct segment_file *file)
{
    struct segment_name name;

    snprintf(name.text, sizeof(name.text), "%08" PRIu64 "-%" PRId64 "-%" PRId64 ".seg",
             file->sequence, file->from_unix_s, file->to_unix_s);
    return name;
}

static bool parse_name(const char *name, struct segment_file *out)
{
    uint64_t numbers[3];
    const char *at = name;

    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        char *end;

        numbers[i] = strtoull(at, &end, 10);
        if (!*end || numbers[i] > MAX_SECONDS)
            return false;
        at = end + 1;
    }
    *out = (struct segment_file){numbers[0], (int64_t)numbers[1], (int64_t)numbers[2], 0, 0};

    struct segment_name canonical = segment_file_name(out);

    return !strcmp(name, canonical.text);
}

static int compare_files(const void *left, const void *right)
{
    const struct segment_file *a = left, *b = right;

    return COMPARE(a->sequence, b->sequence);
}

struct error *segment_files_list(int folder_fd, struct segment_files *out)
{
    int fd = openat(folder_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);

    if (!folder) {
        fd_close(&fd);
        return error_errno(errno, "cannot list it");
    }
    out->len = 0;
    for (const struct dirent *entry; (errno = 0, entry = readdir(folder));) {
        struct segment_file file;
        struct stat status;

        if (!parse_name(entry->d_name, &file))
            continue;
        if (!fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW))
            file.bytes = (uint64_t)status.st_size;
        VEC_PUSH(out, file);
    }

    int failure = errno;

    closedir(folder);
    VEC_SORT(out, compare_files);
    return failure ? error_errno(failure, "cannot list it") : NULL;
}

void segment_mark_open(int fd)
{
    fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK});
}

bool segment_is_open(int fd)
{
    struct flock lock = {.l_type = F_RDLCK};

    return !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}
