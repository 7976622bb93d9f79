#include "io/output_target.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/account.h"
#include "base/file.h"
#include "base/text.h"
#include "io/output_file.h"

#define SYMLINK_MAX_DEPTH 40

static bool parse_number(const char *text, unsigned long max, unsigned long *number)
{
    if (!*text || text[strspn(text, "0123456789")])
        return false;
    *number = strtoul(text, NULL, 10);
    return *number <= max;
}

static void find_owner(struct output_target *target)
{
    target->owner = geteuid();
    target->group = (gid_t)-1;
    if (!target->owner)
        account_sudo_caller(&target->owner, &target->group);
}

bool output_target_is_strangers(const struct output_target *target)
{
    return target->status.st_uid && target->status.st_uid != target->owner;
}

static struct error *use_descriptor(struct output_target *target, int fd)
{
    int flags = fcntl(fd, F_GETFL);

    if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY)
        return error_new("descriptor %d is not open for writing", fd);
    target->kind = OUTPUT_DESCRIPTOR;
    target->descriptor = fd;
    return NULL;
}

/* Moves to the folder of `path`, which is relative to the present one. */
static struct error *enter_folder(struct output_target *target, const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    AUTO_FREE char *folder = slash ? xasprintf("%.*s", (int)(name - path), path) : xstrdup(".");
    int fd = openat(target->folder_fd, folder, O_PATH | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0 && errno == ENOENT) {
        AUTO_FREE char *shown = text_for_terminal(folder);

        return error_errno(ENOENT, "the folder %s is missing", shown);
    }
    if (fd < 0)
        return error_errno(errno, "cannot open its folder");
    fd_close(&target->folder_fd);
    target->folder_fd = fd;
    free(target->name);
    target->name = xstrdup(*name ? name : ".");
    return NULL;
}

static bool is_descriptor_folder(const struct stat *folder)
{
    struct stat own;

    return !stat("/proc/self/fd", &own) && own.st_dev == folder->st_dev &&
           own.st_ino == folder->st_ino;
}

static struct error *accept_existing(struct output_target *target, const struct stat *folder)
{
    bool is_planted = (folder->st_mode & S_ISVTX) && output_target_is_strangers(target);
    struct statx extended;

    if (S_ISDIR(target->status.st_mode))
        return error_errno(EISDIR, "expected a file name");
    if (S_ISSOCK(target->status.st_mode))
        return error_new("a socket cannot be opened as a file");
    if (faccessat(target->folder_fd, target->name, W_OK, AT_EACCESS))
        return error_errno(errno, "cannot write");
    target->kind = S_ISREG(target->status.st_mode) ? OUTPUT_REGULAR : OUTPUT_SPECIAL;
    if (target->kind == OUTPUT_SPECIAL)
        return is_planted ? error_new("it is another user's, in a shared folder") : NULL;
    if (is_planted && geteuid() && folder->st_uid != geteuid())
        return error_errno(EPERM, "cannot replace another user's file");
    if (!statx(target->folder_fd, target->name, AT_SYMLINK_NOFOLLOW, 0, &extended) &&
        (extended.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return error_new("a mount point cannot be replaced; mount its folder instead");
    return NULL;
}

static struct error *follow_link(struct output_target *target, int link_fd)
{
    char destination[PATH_MAX];

    /* Whoever made the link would choose which file root overwrites. */
    if (!geteuid() && output_target_is_strangers(target))
        return error_new("it is another user's symlink; name the file behind it");

    ssize_t len = readlinkat(link_fd, "", destination, sizeof(destination) - 1);

    if (len < 0)
        return error_errno(errno, "cannot read the symlink");
    destination[len] = '\0';
    return enter_folder(target, destination);
}

struct error *output_target_find(const char *path, struct output_target *target)
{
    *target = (struct output_target){.kind = OUTPUT_NEW, .folder_fd = AT_FDCWD};
    find_owner(target);
    if (!strcmp(path, OUTPUT_STDOUT))
        return use_descriptor(target, STDOUT_FILENO);
    if (!*path)
        return error_new("the name is empty");
    TRY(enter_folder(target, path));
    for (int depth = 0; depth < SYMLINK_MAX_DEPTH; depth++) {
        struct stat folder;
        unsigned long number;

        if (fstat(target->folder_fd, &folder))
            return error_errno(errno, "cannot examine its folder");
        if (parse_number(target->name, INT_MAX, &number) && is_descriptor_folder(&folder))
            return use_descriptor(target, (int)number);

        AUTO_FD int fd = openat(target->folder_fd, target->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);

        if (fd < 0 && errno == ENOENT)
            return NULL;
        if (fd < 0 || fstat(fd, &target->status))
            return error_errno(errno, "cannot create");
        if (!S_ISLNK(target->status.st_mode))
            return accept_existing(target, &folder);
        TRY(follow_link(target, fd));
    }
    return error_errno(ELOOP, "cannot create");
}

void output_target_free(struct output_target *target)
{
    fd_close(&target->folder_fd);
    free(TAKE(target->name));
}
