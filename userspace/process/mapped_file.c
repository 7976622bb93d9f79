#include "process/mapped_file.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "process/proc.h"

#define PROC_PATH_BYTES 80

static bool has_ambiguous_inodes(const struct statfs *file_system)
{
    return file_system->f_type == OVERLAYFS_SUPER_MAGIC || file_system->f_type == BTRFS_SUPER_MAGIC;
}

bool mapped_file_inode_is_ambiguous(int fd)
{
    struct statfs file_system;

    return fstatfs(fd, &file_system) || has_ambiguous_inodes(&file_system);
}

static bool is_same_inode(int fd, const struct stat *status, const struct inode_id *inode)
{
    struct statfs file_system;
    long generation = 0;

    if (fstatfs(fd, &file_system))
        return false;
    /* These show stat a device of their own making, and overlayfs marks a layer's number in the
     * high bits of the inode's. */
    if (has_ambiguous_inodes(&file_system))
        return (uint32_t)status->st_ino == (uint32_t)inode->number;
    if (status->st_dev != inode->device || status->st_ino != inode->number)
        return false;
    /* These two give a freed inode's number to the next new file. */
    if (inode->has_generation &&
        (file_system.f_type == EXT4_SUPER_MAGIC || file_system.f_type == XFS_SUPER_MAGIC) &&
        !ioctl(fd, FS_IOC_GETVERSION, &generation))
        return (uint32_t)generation == inode->generation;
    return true;
}

static int open_checked(int root_fd, const char *path, const struct inode_id *inode,
                        struct stat *status)
{
    AUTO_FD int fd = file_open_regular(root_fd, path);

    if (fd < 0 || fstat(fd, status) || !is_same_inode(fd, status, inode))
        return -1;
    return TAKE_FD(fd);
}

bool mapped_file_is_newer(const struct stat *status, const struct file_origin *origin)
{
    /* Anyone can set the modification time, and unlinking moves the change time. A write moves
     * both. */
    return origin->mapped_unix_ns && timespec_to_ns(status->st_ctim) > origin->mapped_unix_ns &&
           timespec_to_ns(status->st_mtim) > origin->mapped_unix_ns &&
           timespec_to_ns(status->st_mtim) <= timespec_to_ns(status->st_ctim);
}

static int open_by_name(const char *root, const struct code_region *region,
                        const struct file_origin *origin, struct stat *status)
{
    AUTO_FD int root_fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_FD int fd = root_fd < 0 ? -1 : open_checked(root_fd, region->name, &region->inode, status);

    return fd < 0 || mapped_file_is_newer(status, origin) ? -1 : TAKE_FD(fd);
}

/* These two links reach deleted files too. The first needs CAP_CHECKPOINT_RESTORE. */
static int open_by_link(uint32_t pid, const struct code_region *region, struct stat *status)
{
    char link[PROC_PATH_BYTES];
    char program[PATH_MAX] = {0};

    snprintf(link, sizeof(link), "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, pid, region->start,
             region->end);

    int fd = open_checked(AT_FDCWD, link, &region->inode, status);

    if (fd >= 0)
        return fd;
    snprintf(link, sizeof(link), "/proc/%u/exe", pid);
    if (readlink(link, program, sizeof(program) - 1) < 0)
        return -1;
    proc_trim_deleted(program);
    return strcmp(program, region->name) ? -1
                                         : open_checked(AT_FDCWD, link, &region->inode, status);
}

int mapped_file_open(const struct code_region *region, const struct file_origin *origin,
                     struct stat *status)
{
    const uint32_t witnesses[] = {origin->pid, origin->parent_pid};
    int fd = -1;

    for (size_t i = 0; fd < 0 && i < ARRAY_LEN(witnesses) && witnesses[i]; i++) {
        char root[PROC_PATH_BYTES];

        snprintf(root, sizeof(root), "/proc/%u/root", witnesses[i]);
        fd = open_by_link(witnesses[i], region, status);
        if (fd < 0)
            fd = open_by_name(root, region, origin, status);
    }
    return fd < 0 ? open_by_name("/", region, origin, status) : fd;
}

static bool is_our_root(int fd)
{
    const unsigned wanted = STATX_INO | STATX_MNT_ID;
    struct statx ours;
    struct statx theirs;

    return !statx(AT_FDCWD, "/", 0, wanted, &ours) &&
           !statx(fd, "", AT_EMPTY_PATH, wanted, &theirs) && ours.stx_mnt_id == theirs.stx_mnt_id &&
           ours.stx_ino == theirs.stx_ino;
}

static int open_root(uint32_t pid)
{
    char path[PROC_PATH_BYTES];

    snprintf(path, sizeof(path), "/proc/%u/root", pid);
    return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

int mapped_file_open_foreign_root(const struct file_origin *origin)
{
    AUTO_FD int fd = open_root(origin->pid);

    if (fd < 0)
        fd = open_root(origin->parent_pid);
    return fd < 0 || is_our_root(fd) ? -1 : TAKE_FD(fd);
}

int mapped_file_open_vdso(void)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the auxiliary vector holds addresses as numbers
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    AUTO_FD int fd = header ? memfd_create("vdso", MFD_CLOEXEC) : -1;

    if (fd < 0)
        return -1;

    /* The section headers come last. */
    size_t size = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
    AUTO_ERROR struct error *error = fd_write_all(fd, header, size);

    return error ? -1 : TAKE_FD(fd);
}
