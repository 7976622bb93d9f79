/* Asks the kernel who owns the other end of a TCP connection within this network namespace. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct tcp_peer {
    uid_t uid;
    ino_t inode; /* of its socket */
};

/* It does not wait. Fails where the other end is elsewhere, or has been closed. */
MUST_USE struct error *tcp_peer_find(int fd, struct tcp_peer *out);
