#include "store/readers.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/file.h"
#include "store/folder.h"

bool store_candidate_group(const char *folder, gid_t *out)
{
    const mode_t may_list = S_IRGRP | S_IXGRP;
    struct statx status;

    if (statx(AT_FDCWD, folder, AT_STATX_DONT_SYNC, STATX_MODE | STATX_GID, &status) ||
        (status.stx_mode & may_list) != may_list)
        return false;
    *out = status.stx_gid;
    return true;
}

/* `rights` are the group's bits of a mode. With an ACL, those are only a mask. */
static bool grants(const char *path, gid_t group, mode_t rights)
{
    struct stat status;

    if (stat(path, &status))
        return false;
    if (status.st_gid != group || getxattr(path, "system.posix_acl_access", NULL, 0) > 0)
        rights >>= 3;
    return (status.st_mode & rights) == rights;
}

static bool may_reach(const char *folder, gid_t group)
{
    AUTO_FREE char *path = realpath(folder, NULL);

    if (!path || !grants(path, group, S_IRGRP | S_IXGRP))
        return false;
    for (char *slash; (slash = strrchr(path, '/')) != path;) {
        *slash = '\0';
        if (!grants(path, group, S_IXGRP))
            return false;
    }
    return true;
}

bool store_is_open_to(const char *folder, gid_t group)
{
    AUTO_FD int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_VEC struct segment_files files = {0};
    struct stat status;

    if (fd < 0 || fstat(fd, &status) || !may_reach(folder, group))
        return false;
    if (status.st_mode & S_ISGID && getxattr(folder, "system.posix_acl_default", NULL, 0) <= 0)
        return true;

    AUTO_ERROR struct error *unlisted = segment_files_list(fd, &files);

    if (unlisted || !files.len)
        return false;

    AUTO_FREE char *newest =
        xasprintf("%s/%s", folder, segment_file_name(&files.items[files.len - 1]).text);

    return grants(newest, group, S_IRGRP);
}
