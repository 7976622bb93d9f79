#include "store/readers.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "store/folder.h"

bool store_reading_group(const char *folder, gid_t *out)
{
    const mode_t may_list = S_IRGRP | S_IXGRP;
    AUTO_FD int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_VEC struct segment_files files = {0};
    struct stat status;

    if (fd < 0 || fstat(fd, &status) || (status.st_mode & may_list) != may_list)
        return false;
    *out = status.st_gid;
    if (status.st_mode & S_ISGID)
        return true;

    AUTO_ERROR struct error *unlisted = segment_files_list(fd, &files);

    if (unlisted || !files.len)
        return false;

    struct segment_name newest = segment_file_name(&files.items[files.len - 1]);

    return !fstatat(fd, newest.text, &status, 0) && status.st_gid == *out &&
           status.st_mode & S_IRGRP;
}
