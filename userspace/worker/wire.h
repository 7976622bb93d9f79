/* What passes between a worker and its parent, on a stream socket that is the worker's standard
 * input. A message is a header and `len` bytes. A request's descriptors come with its header. */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd_passing.h"

#define WORKER_ARG "--internal-worker" /* the first argument of a worker */
#define WIRE_WORKER_FD STDIN_FILENO
#define WIRE_MAX_QUESTION_BYTES (8 * KIB)
#define WIRE_MAX_FDS MAX_PASSED_FDS
#define WIRE_CAUSE_OVERWRITTEN "it was written over before it could be read"
#define WIRE_MAX_BYTES (64 * MIB)

/* In a request's code: its bytes end in the struct file_stamp that its first file must match. */
#define WIRE_HAS_STAMP (1u << 31)

enum wire_status {
    WIRE_OK,
    WIRE_ERROR,       /* the bytes are the message */
    WIRE_UNAVAILABLE, /* likewise, where the job was not run */
    WIRE_STALE,       /* the file got other bytes while the job read it */
    WIRE_QUESTION, /* the job goes on after the answer: a bare header, with a descriptor or none */
};

struct wire_header {
    uint32_t code; /* a request's worker_job, or a reply's wire_status */
    uint32_t len;
};

/* Blocks. The caller closes the descriptors, which may be parcels. */
static inline bool wire_receive_header(int socket, struct wire_header *header,
                                       int fds[WIRE_MAX_FDS], size_t *fd_count)
{
    return fds_receive(socket, header, sizeof(*header), fds, fd_count, MSG_WAITALL) ==
           sizeof(*header);
}

static inline void wire_put_u32(struct bytes *out, uint32_t value)
{
    VEC_APPEND(out, &value, sizeof(value));
}

static inline void wire_put_u64(struct bytes *out, uint64_t value)
{
    VEC_APPEND(out, &value, sizeof(value));
}

static inline void wire_put_string(struct bytes *out, const char *text)
{
    VEC_APPEND(out, text, strlen(text) + 1);
}
