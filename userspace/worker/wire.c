#include "worker/wire.h"

#include <sys/socket.h>

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(WIRE_MAX_FDS * sizeof(int))];
};

ssize_t wire_send_some(int socket, struct span data, const int *fds, size_t fd_count)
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
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool wire_receive_header(int socket, struct wire_header *header, int fds[WIRE_MAX_FDS],
                         size_t *fd_count)
{
    union control control;
    struct iovec part = {header, sizeof(*header)};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};

    *fd_count = 0;
    if (recvmsg(socket, &message, MSG_WAITALL) != sizeof(*header))
        return false;
    if (CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_RIGHTS) {
        *fd_count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds, control.space + CMSG_LEN(0), *fd_count * sizeof(int));
    }
    return true;
}
