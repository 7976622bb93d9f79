#include "helper/parcel.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fd_passing.h"
#include "base/file.h"

#define ZFS_MAGIC 0x2fc12fc1
#define UNUSED_UID 4294967293u

enum file_system_kind file_system_kind_of(int fd)
{
    struct statfs system;

    switch (fstatfs(fd, &system) ? 0 : (uint32_t)system.f_type) {
    case BTRFS_SUPER_MAGIC:
    case EROFS_SUPER_MAGIC_V1:
    case EXT4_SUPER_MAGIC:
    case F2FS_SUPER_MAGIC:
    case HUGETLBFS_MAGIC:
    case RAMFS_MAGIC:
    case SQUASHFS_MAGIC:
    case TMPFS_MAGIC:
    case XFS_SUPER_MAGIC:
    case ZFS_MAGIC:
        return FILE_SYSTEM_LOCAL;
    case FUSE_SUPER_MAGIC:
    case NFS_SUPER_MAGIC:
    case OVERLAYFS_SUPER_MAGIC:
        return FILE_SYSTEM_CACHED;
    default:
        return FILE_SYSTEM_OTHER;
    }
}

/* The kernel counts the descriptors in all queues by their sender's real user, and refuses more to
 * any of that user's processes whose limit on open files is lower. Ours must not count as root's.
 */
static bool send_uncounted(int socket, int fd)
{
    uid_t user = getuid();
    bool has_changed = !syscall(SYS_setresuid, UNUSED_UID, -1, -1);
    bool is_sent =
        fds_send(socket, (struct span){(const uint8_t *)"", 1}, &fd, 1, MSG_DONTWAIT) == 1;

    /* It must not go on as another user. */
    if (has_changed && syscall(SYS_setresuid, user, -1, -1))
        _exit(1);
    return is_sent;
}

int parcel_wrap(int fd)
{
    AUTO_FD int contents = fd;
    int ends[2];

    if (contents < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return -1;

    AUTO_FD int sender = ends[0];
    AUTO_FD int parcel = ends[1];

    return send_uncounted(sender, contents) ? TAKE_FD(parcel) : -1;
}

int parcel_wrap_unless_local(int fd)
{
    return file_system_kind_of(fd) == FILE_SYSTEM_LOCAL ? fd : parcel_wrap(fd);
}

int parcel_peek(int fd)
{
    int contents[MAX_PASSED_FDS];
    size_t count;
    char byte;

    if (fds_receive(fd, &byte, 1, contents, &count, MSG_PEEK | MSG_DONTWAIT) < 0)
        return errno == ENOTSOCK ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    return count ? contents[0] : -1;
}

int parcel_unwrap(int fd)
{
    AUTO_FD int taken = fd;

    return parcel_peek(taken);
}
