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
#include "process/overlay.h"
#include "process/proc.h"

#define PROC_PATH_BYTES 80

bool mapped_file_inode_is_ambiguous(int fd)
{
    struct statfs file_system;

    return fstatfs(fd, &file_system) || file_system.f_type == OVERLAYFS_SUPER_MAGIC ||
           file_system.f_type == BTRFS_SUPER_MAGIC;
}

bool mapped_file_may_be_in_image(int fd, const struct stat *status)
{
    struct statfs file_system;

    return !status->st_ctim.tv_nsec || fstatfs(fd, &file_system) ||
           file_system.f_type == EROFS_SUPER_MAGIC_V1;
}

/* One place to look for a region's file. */
struct search {
    const struct code_region *region;
    const struct file_origin *origin;
    uint32_t witness; /* a process that may have it mapped */
    struct stat *status;
};

/* overlayfs marks a layer's number in the high bits of the inode's. */
static bool is_same_number(uint64_t a, uint64_t b)
{
    return (uint32_t)a == (uint32_t)b;
}

static bool is_same_overlay_inode(int fd, const struct search *search, bool is_mapped_there)
{
    const struct inode_id *inode = &search->region->inode;
    struct inode_id shown;

    if (is_same_number(search->status->st_ino, inode->number))
        return true;
    if (!overlay_inode_in_mappings(fd, &shown))
        return false;
    if (shown.device == inode->device)
        return shown.number == inode->number;
    /* Some kernels from 6.8 on name a copy in their events and nowhere else. */
    return is_mapped_there && inode->has_generation &&
           is_same_number(shown.number, search->status->st_ino);
}

/* Whether the mapping shows this file, and not the one that it was copied up from. */
static bool is_same_overlay_layer(int fd, const struct search *search)
{
    uint64_t mapped_ns = search->origin->mapped_unix_ns;
    bool is_older = mapped_ns ? timespec_to_ns(search->status->st_ctim) <= mapped_ns
                              : overlay_predates_root(fd, search->witness);

    return is_older || overlay_matches_memory(fd, search->region, search->witness);
}

/* `is_mapped_there`: the witness has this file, under the region's name and at its addresses. */
static bool is_same_file(int fd, const struct search *search, bool is_mapped_there)
{
    const struct inode_id *inode = &search->region->inode;
    const struct stat *status = search->status;
    struct statfs file_system;
    long generation = 0;

    if (fstatfs(fd, &file_system))
        return false;
    /* These two show stat a device of their own making. */
    if (file_system.f_type == OVERLAYFS_SUPER_MAGIC)
        return is_same_overlay_inode(fd, search, is_mapped_there) &&
               is_same_overlay_layer(fd, search);
    if (file_system.f_type == BTRFS_SUPER_MAGIC)
        return is_same_number(status->st_ino, inode->number);
    if (status->st_dev != inode->device || status->st_ino != inode->number)
        return false;
    /* These two give a freed inode's number to the next new file. */
    if (inode->has_generation &&
        (file_system.f_type == EXT4_SUPER_MAGIC || file_system.f_type == XFS_SUPER_MAGIC) &&
        !ioctl(fd, FS_IOC_GETVERSION, &generation))
        return (uint32_t)generation == inode->generation;
    return true;
}

static int open_checked(int root_fd, const char *path, const struct search *search,
                        bool is_mapped_there)
{
    AUTO_FD int fd = file_open_regular(root_fd, path);

    if (fd < 0 || fstat(fd, search->status) || !is_same_file(fd, search, is_mapped_there))
        return -1;
    return TAKE_FD(fd);
}

/* Anyone can set the modification time, and unlinking moves the change time. A write moves both. */
static bool is_newer(const struct stat *status, const struct file_origin *origin)
{
    return origin->mapped_unix_ns && timespec_to_ns(status->st_mtim) > origin->mapped_unix_ns &&
           timespec_to_ns(status->st_mtim) <= timespec_to_ns(status->st_ctim);
}

static int open_by_name(const char *root, const struct search *search)
{
    AUTO_FD int root_fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_FD int fd = root_fd < 0 ? -1 : open_checked(root_fd, search->region->name, search, false);

    return fd < 0 || is_newer(search->status, search->origin) ? -1 : TAKE_FD(fd);
}

static void write_region_link(char link[PROC_PATH_BYTES], uint32_t pid,
                              const struct code_region *region)
{
    snprintf(link, PROC_PATH_BYTES, "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, pid, region->start,
             region->end);
}

static bool link_has_name(const char *link, const char *name)
{
    char target[PATH_MAX] = {0};

    if (readlink(link, target, sizeof(target) - 1) < 0)
        return false;
    proc_trim_deleted(target);
    return !strcmp(target, name);
}

/* These two links reach deleted files too. The first needs CAP_CHECKPOINT_RESTORE. */
static int open_by_link(const struct search *search)
{
    const char *name = search->region->name;
    char link[PROC_PATH_BYTES];

    write_region_link(link, search->witness, search->region);

    int fd = open_checked(AT_FDCWD, link, search, link_has_name(link, name));

    if (fd >= 0)
        return fd;
    snprintf(link, sizeof(link), "/proc/%u/exe", search->witness);
    return link_has_name(link, name) ? open_checked(AT_FDCWD, link, search, true) : -1;
}

int mapped_file_open(const struct code_region *region, const struct file_origin *origin,
                     struct stat *status)
{
    const uint32_t witnesses[] = {origin->pid, origin->parent_pid};
    struct search search = {.region = region, .origin = origin, .status = status};
    int fd = -1;

    for (size_t i = 0; fd < 0 && i < ARRAY_LEN(witnesses) && witnesses[i]; i++) {
        char root[PROC_PATH_BYTES];

        search.witness = witnesses[i];
        snprintf(root, sizeof(root), "/proc/%u/root", search.witness);
        fd = open_by_link(&search);
        if (fd < 0)
            fd = open_by_name(root, &search);
    }
    search.witness = origin->pid;
    return fd < 0 ? open_by_name("/", &search) : fd;
}

bool mapped_file_is_still_mapped(const struct code_region *region, const struct file_origin *origin)
{
    const uint32_t witnesses[] = {origin->pid, origin->parent_pid};

    for (size_t i = 0; i < ARRAY_LEN(witnesses) && witnesses[i]; i++) {
        char link[PROC_PATH_BYTES];
        struct stat status;

        write_region_link(link, witnesses[i], region);
        if (!lstat(link, &status))
            return true;
    }
    return false;
}

static bool is_our_root(int fd)
{
    const unsigned wanted = STATX_INO | STATX_MNT_ID;
    struct statx ours;
    struct statx theirs;

    return !statx(AT_FDCWD, "/", AT_STATX_DONT_SYNC, wanted, &ours) &&
           !statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, wanted, &theirs) &&
           ours.stx_mnt_id == theirs.stx_mnt_id && ours.stx_ino == theirs.stx_ino;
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
