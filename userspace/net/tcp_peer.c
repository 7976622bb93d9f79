#include "net/tcp_peer.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include "base/file.h"

#define LOOPBACK_INDEX 1

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static void put_end(const union address *address, __be16 *port, __be32 ip[4])
{
    if (address->any.sa_family == AF_INET) {
        *port = address->v4.sin_port;
        ip[0] = address->v4.sin_addr.s_addr;
    } else {
        *port = address->v6.sin6_port;
        memcpy(ip, &address->v6.sin6_addr, sizeof(address->v6.sin6_addr));
    }
}

struct error *tcp_peer_find(int fd, struct tcp_peer *out)
{
    union address ours = {0}, theirs = {0};
    AUTO_FD int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    struct {
        struct nlmsghdr head;
        struct inet_diag_req_v2 body;
    } request = {
        {.nlmsg_len = sizeof(request), .nlmsg_type = SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
        {.sdiag_protocol = IPPROTO_TCP,
         .id.idiag_if = LOOPBACK_INDEX, /* finds a socket that is bound to it, or to no device */
         .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}},
    };
    struct {
        struct nlmsghdr head;
        struct inet_diag_msg socket;
    } reply = {0};

    if (kernel < 0 || getsockname(fd, &ours.any, &(socklen_t){sizeof(ours)}) ||
        getpeername(fd, &theirs.any, &(socklen_t){sizeof(theirs)}))
        return error_errno(errno, "cannot ask the kernel who is connected");
    request.body.sdiag_family = (uint8_t)ours.any.sa_family;
    put_end(&theirs, &request.body.id.idiag_sport, request.body.id.idiag_src);
    put_end(&ours, &request.body.id.idiag_dport, request.body.id.idiag_dst);
    if (send(kernel, &request, sizeof(request), MSG_DONTWAIT) < 0 ||
        recv(kernel, &reply, sizeof(reply), MSG_DONTWAIT) < 0)
        return error_errno(errno, "cannot ask the kernel who is connected");

    /* With no such connection, the kernel offers a listener on that port. A socket that its owner
     * has closed has no inode, and can read as root's. */
    if (reply.head.nlmsg_type != SOCK_DIAG_BY_FAMILY || reply.socket.idiag_state == TCP_LISTEN ||
        !reply.socket.idiag_inode)
        return error_new("the kernel knows no local user at the other end (it needs tcp_diag)");
    *out = (struct tcp_peer){reply.socket.idiag_uid, reply.socket.idiag_inode};
    return NULL;
}
