/* Descriptors that travel with bytes over a Unix socket. */
#pragma once

#include <sys/types.h>

#include "base/bytes.h"

#define MAX_PASSED_FDS 4

/* These take the flags of sendmsg and recvmsg, and return as those do. */
ssize_t fds_send(int socket, struct span data, const int *fds, size_t fd_count, int flags);
ssize_t fds_receive(int socket, void *data, size_t len, int fds[MAX_PASSED_FDS], size_t *fd_count,
                    int flags);
