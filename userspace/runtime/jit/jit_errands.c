#include "runtime/jit/jit_errands.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/file.h"
#include "process/file_errands.h"

struct map_request {
    char name[32];
    ino_t known_inode;
};

struct read_request {
    uint64_t offset;
    size_t len;
};

/* Runs an errand that replies with one struct and at most one descriptor, or with nothing. */
static bool ask(struct helpers *helpers, uint32_t pid, const struct errand *errand, void *out,
                int *out_fd)
{
    AUTO_MESSAGE struct errand_message reply = {0};

    if (helpers_run(helpers, (struct errand_subjects){.first = pid}, errand, &reply) !=
            ERRAND_DONE ||
        !reply.data.len)
        return false;
    memcpy(out, reply.data.items, reply.data.len);
    if (out_fd)
        *out_fd = TAKE_FD(reply.fds[0]);
    return true;
}

static void identify(const struct errand_message *request, struct errand_message *reply)
{
    uint32_t pid = *(const uint32_t *)request->data.items;
    struct jit_identity found = {0};
    AUTO_FD int tmp_fd = pid ? process_identity_open_tmp(pid) : -1;

    found.is_alive = tmp_fd >= 0 && process_identity_read(pid, &found.identity);

    int fd = found.is_alive ? TAKE_FD(tmp_fd) : open("/tmp", O_PATH | O_DIRECTORY | O_CLOEXEC);

    found.tmp_is_local = file_system_kind_of(fd) == FILE_SYSTEM_LOCAL;
    VEC_APPEND(&reply->data, &found, sizeof(found));
    errand_message_add_fd(reply, fd);
}

bool jit_errand_identify(struct helpers *helpers, uint32_t pid, struct jit_identity *out)
{
    return ask(helpers, pid, &(struct errand){identify, .input = SPAN_OF(pid)}, out, &out->tmp_fd);
}

static void read_identity(const struct errand_message *request, struct errand_message *reply)
{
    struct process_identity identity;

    if (process_identity_read(*(const uint32_t *)request->data.items, &identity))
        VEC_APPEND(&reply->data, &identity, sizeof(identity));
}

bool jit_errand_read_identity(struct helpers *helpers, uint32_t pid, struct process_identity *out)
{
    return ask(helpers, pid, &(struct errand){read_identity, .input = SPAN_OF(pid)}, out, NULL);
}

/* Takes `fd`, which is negative with errno set where the file could not be opened. */
static void reply_with_file(struct found_code_file *found, int fd, struct errand_message *reply)
{
    found->errnum = errno;
    found->is_remote = fd >= 0 && file_system_kind_of(fd) != FILE_SYSTEM_LOCAL;
    VEC_APPEND(&reply->data, found, sizeof(*found));
    errand_message_add_fd(reply, found->is_remote ? parcel_wrap(fd) : fd);
}

static bool has_new_name(int tmp_fd, const struct map_request *request, struct stat *status)
{
    return !fstatat(tmp_fd, request->name, status, AT_SYMLINK_NOFOLLOW) &&
           status->st_ino != request->known_inode;
}

static void find_map(const struct errand_message *message, struct errand_message *reply)
{
    const struct map_request *request = (const struct map_request *)message->data.items;
    struct found_code_file found = {0};

    if (!has_new_name(message->fds[0], request, &found.status))
        return;

    int fd = S_ISREG(found.status.st_mode) ? file_open_regular(message->fds[0], request->name) : -1;

    if (fd >= 0 && fstat(fd, &found.status))
        fd_close(&fd);
    reply_with_file(&found, fd, reply);
}

bool jit_errand_find_map(struct helpers *helpers, const struct jit_identity *where,
                         const char *name, ino_t known_inode, struct found_code_file *out)
{
    struct map_request request = {.known_inode = known_inode};

    snprintf(request.name, sizeof(request.name), "%s", name);
    if (where->tmp_is_local && !has_new_name(where->tmp_fd, &request, &out->status))
        return false;
    return ask(helpers, where->identity.pid,
               &(struct errand){find_map, SPAN_OF(request), {where->tmp_fd}, .fd_count = 1}, out,
               &out->fd);
}

static void find_dump(const struct errand_message *message, struct errand_message *reply)
{
    struct region_request request = region_request_of(message);
    struct found_code_file found = {.clock_offset_ns =
                                        process_identity_clock_offset_ns(request.origin.pid)};

    reply_with_file(&found, mapped_file_open(&request.region, &request.origin, &found.status),
                    reply);
}

bool jit_errand_find_dump(struct helpers *helpers, const struct code_region *region,
                          const struct file_origin *origin, struct found_code_file *out)
{
    AUTO_BYTES struct bytes input = region_request_new(region, origin);

    return ask(helpers, origin->pid, &(struct errand){find_dump, .input = bytes_span(&input)}, out,
               &out->fd);
}

static void stat_file(const struct errand_message *request, struct errand_message *reply)
{
    AUTO_FD int fd = parcel_peek(request->fds[0]);
    struct stat status;

    if (!fstat(fd, &status))
        VEC_APPEND(&reply->data, &status, sizeof(status));
}

bool jit_errand_stat(const struct code_file *file, struct stat *out)
{
    if (!file->is_remote)
        return !fstat(file->fd, out);
    return ask(file->shared->helpers, file->reader_pid,
               &(struct errand){stat_file, .fds = {file->fd}, .fd_count = 1}, out, NULL);
}

static size_t read_at(int fd, uint64_t offset, void *buffer, size_t len)
{
    ssize_t got = pread(fd, buffer, len, (off_t)offset);

    return got < 0 ? 0 : (size_t)got;
}

static void read_file(const struct errand_message *message, struct errand_message *reply)
{
    const struct read_request *request = (const struct read_request *)message->data.items;
    AUTO_FD int fd = parcel_peek(message->fds[0]);

    VEC_RESERVE(&reply->data, request->len);
    reply->data.len = read_at(fd, request->offset, reply->data.items, request->len);
}

size_t jit_errand_read(const struct code_file *file, uint64_t offset, void *buffer, size_t len)
{
    if (!file->is_remote)
        return read_at(file->fd, offset, buffer, len);

    struct read_request request = {offset, len};
    struct errand errand = {read_file, SPAN_OF(request), {file->fd}, .fd_count = 1};
    AUTO_MESSAGE struct errand_message reply = {0};

    file->shared->late_reads +=
        helpers_run(file->shared->helpers, (struct errand_subjects){.first = file->reader_pid},
                    &errand, &reply) != ERRAND_DONE;
    if (reply.data.len)
        memcpy(buffer, reply.data.items, reply.data.len);
    return reply.data.len;
}
