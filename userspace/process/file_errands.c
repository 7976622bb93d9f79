#include "process/file_errands.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/sysmacros.h>

#include "base/file.h"
#include "base/hash.h"

struct renewal {
    struct file_stamp stamp;
    bool is_same;
};

static uint64_t subject_of(uint64_t device, uint64_t number)
{
    return hash_combine(hash_combine(0, device), number) | UINT64_C(1) << 63;
}

uint64_t file_errand_group(const struct code_region *region)
{
    return subject_of(region->inode.device, 0);
}

static enum errand_outcome run_on_region(struct helpers *helpers, struct errand errand,
                                         const struct code_region *region,
                                         const struct file_origin *origin,
                                         struct errand_message *reply)
{
    const struct inode_id *inode = &region->inode;
    AUTO_BYTES struct bytes input = region_request_new(region, origin);
    struct errand_subjects subjects = {origin->pid, subject_of(inode->device, inode->number),
                                       file_errand_group(region)};

    errand.input = bytes_span(&input);
    return helpers_run(helpers, subjects, &errand, reply);
}

struct bytes region_request_new(const struct code_region *region, const struct file_origin *origin)
{
    struct region_request request = {*region, *origin};
    struct bytes input = {0};

    VEC_APPEND(&input, &request, sizeof(request));
    VEC_APPEND(&input, region->name, strlen(region->name));
    return input;
}

struct region_request region_request_of(const struct errand_message *message)
{
    struct region_request request = *(const struct region_request *)message->data.items;

    request.region.name = (const char *)message->data.items + sizeof(request);
    return request;
}

static struct statx place_of(int folder_fd, const char *path)
{
    struct statx status = {0};

    statx(folder_fd, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO | STATX_MNT_ID, &status);
    return status;
}

static void find_mount(int fd, const struct file_origin *origin, struct opened_file *file)
{
    AUTO_FREE char *program = xasprintf("/proc/%u/exe", origin->pid);
    struct statx ours = place_of(AT_FDCWD, "/");
    struct statx root = file->root_fd < 0 ? ours : place_of(file->root_fd, "");
    bool is_same_folder = root.stx_ino == ours.stx_ino &&
                          root.stx_dev_major == ours.stx_dev_major &&
                          root.stx_dev_minor == ours.stx_dev_minor;

    /* Another mount namespace has its own copy of our root's mount. */
    file->mount_id = place_of(fd, "").stx_mnt_id;
    file->is_on_our_root =
        file->mount_id == ours.stx_mnt_id || (is_same_folder && file->mount_id == root.stx_mnt_id);
    file->is_on_needed_mount = file->is_on_our_root || file->mount_id == root.stx_mnt_id ||
                               file->mount_id == place_of(AT_FDCWD, program).stx_mnt_id;
    file->may_be_in_image &= file->stamp.device != makedev(ours.stx_dev_major, ours.stx_dev_minor);
}

static void open_mapped(const struct errand_message *message, struct errand_message *reply)
{
    struct region_request request = region_request_of(message);
    struct opened_file file = {.parcel_fd = -1};
    struct stat status;
    AUTO_FD int fd = mapped_file_open(&request.region, &request.origin, &status);

    if (fd < 0 || !file_stamp_take(fd, &file.stamp))
        return;
    file.read_unix_ns = clock_ns(CLOCK_REALTIME);
    if (mapped_file_is_still_mapped(&request.region, &request.origin))
        file.seen_mapped_ns = clock_ns(CLOCK_MONOTONIC);
    file.inode_number = status.st_ino;
    file.kind = file_system_kind_of(fd);
    file.stamp.is_remote = file.kind != FILE_SYSTEM_LOCAL;
    file.inode_is_ambiguous = mapped_file_inode_is_ambiguous(fd);
    file.may_be_in_image = mapped_file_may_be_in_image(fd, &status);
    file.root_fd = mapped_file_open_foreign_root(&request.origin);
    find_mount(fd, &request.origin, &file);
    if (file.stamp.is_remote) {
        AUTO_FREE char *link = xasprintf("/proc/self/fd/%d", fd);

        file.fd = open(link, O_PATH | O_CLOEXEC);
        file.parcel_fd = parcel_wrap(TAKE_FD(fd));
    } else {
        file.fd = TAKE_FD(fd);
    }
    VEC_APPEND(&reply->data, &file, sizeof(file));
    errand_message_add_fd(reply, file.fd);
    errand_message_add_fd(reply, file.parcel_fd);
    errand_message_add_fd(reply, file.root_fd);
}

enum errand_outcome file_errand_open(struct helpers *helpers, const struct code_region *region,
                                     const struct file_origin *origin,
                                     void (*done)(void *context, struct errand_message *reply),
                                     void *context, struct errand_message *reply)
{
    struct errand errand = {open_mapped, .done = done, .context = context};

    return run_on_region(helpers, errand, region, origin, reply);
}

void opened_file_close(struct opened_file *file)
{
    fd_close(&file->fd);
    fd_close(&file->parcel_fd);
    fd_close(&file->root_fd);
}

struct opened_file opened_file_from_reply(struct errand_message *reply)
{
    struct opened_file file = {.fd = -1, .parcel_fd = -1, .root_fd = -1};

    if (!reply || reply->data.len != sizeof(file))
        return file;
    memcpy(&file, reply->data.items, sizeof(file));
    file.fd = TAKE_FD(reply->fds[0]);
    file.parcel_fd = TAKE_FD(reply->fds[1]);
    file.root_fd = TAKE_FD(reply->fds[2]);
    if (file.stamp.is_remote && file.parcel_fd < 0)
        opened_file_close(&file);
    return file;
}

static bool run_on_contents(struct helpers *helpers, errand_function *run, int contents_fd,
                            const struct file_stamp *stamp, struct errand_message *reply)
{
    struct errand errand = {run, SPAN_OF(*stamp), {contents_fd}, .fd_count = 1};
    struct errand_subjects subjects = {.first = subject_of(stamp->device, 0)};

    return helpers_run(helpers, subjects, &errand, reply) == ERRAND_DONE;
}

static void copy_file(const struct errand_message *request, struct errand_message *reply)
{
    const struct file_stamp *stamp = (const struct file_stamp *)request->data.items;
    AUTO_FD int fd = parcel_peek(request->fds[0]);
    AUTO_FD int copy = memfd_create("young file", MFD_CLOEXEC);
    off_t offset = 0;

    if (sendfile(copy, fd, &offset, stamp->size) == (ssize_t)stamp->size &&
        file_stamp_is_current(stamp, fd) && file_stamp_has_same_digest(stamp, copy))
        errand_message_add_fd(reply, TAKE_FD(copy));
}

int file_errand_copy(struct helpers *helpers, int contents_fd, const struct file_stamp *stamp)
{
    AUTO_MESSAGE struct errand_message reply = {0};

    return run_on_contents(helpers, copy_file, contents_fd, stamp, &reply) && reply.fd_count
               ? TAKE_FD(reply.fds[0])
               : -1;
}

static void renew_stamp(const struct errand_message *request, struct errand_message *reply)
{
    struct renewal renewal = {.stamp = *(const struct file_stamp *)request->data.items};
    AUTO_FD int fd = parcel_peek(request->fds[0]);

    renewal.is_same = file_stamp_renew(&renewal.stamp, fd);
    VEC_APPEND(&reply->data, &renewal, sizeof(renewal));
}

bool file_errand_renew(struct helpers *helpers, int contents_fd, struct file_stamp *stamp,
                       bool *is_same)
{
    AUTO_MESSAGE struct errand_message reply = {0};

    if (!run_on_contents(helpers, renew_stamp, contents_fd, stamp, &reply))
        return false;

    const struct renewal *renewal = (const struct renewal *)reply.data.items;

    *stamp = renewal->stamp;
    *is_same = renewal->is_same;
    return true;
}

static void look_for_region(const struct errand_message *message, struct errand_message *reply)
{
    struct region_request request = region_request_of(message);

    if (mapped_file_is_still_mapped(&request.region, &request.origin))
        VEC_PUSH(&reply->data, true);
}

bool file_errand_is_still_mapped(struct helpers *helpers, const struct code_region *region,
                                 const struct file_origin *origin)
{
    AUTO_MESSAGE struct errand_message reply = {0};
    struct errand errand = {.run = look_for_region};

    return run_on_region(helpers, errand, region, origin, &reply) == ERRAND_DONE && reply.data.len;
}

/* Replies with the text, and a byte that says whether the leader has exited. */
static void read_maps(const struct errand_message *request, struct errand_message *reply)
{
    bool leader_has_exited;

    proc_maps_read_text(*(const uint32_t *)request->data.items, &reply->data, &leader_has_exited);
    VEC_PUSH(&reply->data, leader_has_exited);
}

bool file_errand_read_maps(struct helpers *helpers, uint32_t pid, struct proc_maps *maps,
                           bool *was_read)
{
    AUTO_MESSAGE struct errand_message reply = {0};
    struct errand errand = {read_maps, .input = SPAN_OF(pid)};

    if (helpers_run(helpers, (struct errand_subjects){.first = pid}, &errand, &reply) !=
        ERRAND_DONE)
        return false;
    maps->text = reply.data;
    reply.data = (struct bytes){0};
    maps->leader_has_exited = maps->text.items[--maps->text.len];
    maps->text.items[maps->text.len] = '\0';
    proc_maps_parse(maps);
    *was_read = maps->regions.len > 0;
    return true;
}
