#include "base/fd_passing.h"

#include <string.h>
#include <sys/socket.h>

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(MAX_PASSED_FDS * sizeof(int))];
};

ssize_t fds_send(int socket, struct span data, const int *fds, size_t fd_count, int flags)
{
    union control control = {.space = {0}};
    struct iovec part = {(void *)data.data, data.len};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    size_t fd_bytes = fd_count * sizeof(int);

    if (fd_bytes) {
        control.header.cmsg_len = CMSG_LEN(fd_bytes);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.space + CMSG_LEN(0), fds, fd_bytes);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(fd_bytes);
    }
    return sendmsg(socket, &message, flags | MSG_NOSIGNAL);
}

ssize_t fds_receive(int socket, void *data, size_t len, int fds[MAX_PASSED_FDS], size_t *fd_count,
                    int flags)
{
    union control control;
    struct iovec part = {data, len};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};

    ssize_t got = recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);

    *fd_count = 0;
    if (got > 0 && CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_RIGHTS) {
        *fd_count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds, control.space + CMSG_LEN(0), *fd_count * sizeof(int));
    }
    return got;
}
