#include "io/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "io/output_target.h"

#define BUFFER_BYTES (64 * KIB)

struct output_file {
    char *label; /* the path, as errors show it */
    struct output_target target;
    int fd;
    char *draft_name; /* NULL while the draft has none */
    struct bytes buffer;
    struct bytes *memory; /* takes the place of all the rest */
    struct error *failure;
};

static bool is_in_place(const struct output_file *file)
{
    return file->target.kind == OUTPUT_SPECIAL || file->target.kind == OUTPUT_DESCRIPTOR;
}

static char *new_draft_name(void)
{
    return xasprintf(".cbpfprof-%d-%" PRIx64, getpid(), clock_ns(CLOCK_REALTIME));
}

static char *descriptor_path(int fd)
{
    return xasprintf("/proc/self/fd/%d", fd);
}

/* A draft with no name leaves nothing behind if we are killed. Naming it later takes /proc. */
static int open_nameless(int folder_fd, mode_t mode)
{
    AUTO_FD int fd = openat(folder_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    AUTO_FREE char *path = descriptor_path(fd);

    return fd < 0 || access(path, F_OK) ? -1 : TAKE_FD(fd);
}

/* Whoever planted a file in a shared folder must not choose who reads what replaces it. */
static bool inherits_readers(const struct output_target *target)
{
    return target->kind == OUTPUT_REGULAR && !output_target_is_strangers(target);
}

static struct error *open_draft(struct output_file *file, bool is_private)
{
    const struct output_target *target = &file->target;
    mode_t mode = is_private || target->kind == OUTPUT_REGULAR ? 0600 : 0666;

    file->fd = open_nameless(target->folder_fd, mode);
    if (file->fd >= 0)
        return NULL;

    AUTO_FREE char *name = new_draft_name();

    file->fd = openat(target->folder_fd, name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    if (file->fd < 0)
        return error_errno(errno, "cannot create");
    file->draft_name = TAKE(name);
    return NULL;
}

static struct error *open_in_place(struct output_file *file, int flags)
{
    const struct output_target *target = &file->target;
    struct stat status;

    if (target->kind == OUTPUT_DESCRIPTOR) {
        file->fd = fcntl(target->descriptor, F_DUPFD_CLOEXEC, 0);
        return file->fd < 0 ? error_errno(errno, "cannot open") : NULL;
    }
    file->fd = openat(target->folder_fd, target->name,
                      O_WRONLY | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC | flags);
    if (file->fd < 0 || fstat(file->fd, &status))
        return error_errno(errno, "cannot open");
    if (status.st_dev != target->status.st_dev || status.st_ino != target->status.st_ino)
        return error_new("it was replaced while it was being opened");
    return NULL;
}

/* Sets `*out` even where it fails. */
static struct error *locate(const char *path, struct output_file **out)
{
    struct output_file *file = *out = xcalloc(1, sizeof(*file));

    file->fd = -1;
    file->label = text_for_terminal(!*path                        ? "output"
                                    : strcmp(path, OUTPUT_STDOUT) ? path
                                                                  : "stdout");
    TRY_CONTEXT(output_target_find(path, &file->target), "%s", file->label);
    return NULL;
}

struct error *output_file_check(const char *path)
{
    AUTO_OUTPUT_FILE struct output_file *file = NULL;

    TRY(locate(path, &file));
    if (!is_in_place(file))
        TRY_CONTEXT(open_draft(file, true), "%s", file->label);
    return NULL;
}

struct error *output_file_open(const char *path, bool is_private, struct output_file **out)
{
    AUTO_OUTPUT_FILE struct output_file *file = NULL;

    TRY(locate(path, &file));
    TRY_CONTEXT(is_in_place(file) ? open_in_place(file, 0) : open_draft(file, is_private), "%s",
                file->label);
    *out = TAKE(file);
    return NULL;
}

struct output_file *output_file_in_memory(struct bytes *out)
{
    struct output_file *file = xcalloc(1, sizeof(*file));

    file->fd = file->target.folder_fd = -1;
    file->memory = out;
    return file;
}

static void flush(struct output_file *file)
{
    if (!file->failure)
        file->failure = fd_write_all(file->fd, file->buffer.items, file->buffer.len);
    file->buffer.len = 0;
}

void output_file_write(struct output_file *file, const void *data, size_t len)
{
    struct bytes *to = file->memory ? file->memory : &file->buffer;

    VEC_APPEND(to, data, len);
    if (file->buffer.len >= BUFFER_BYTES)
        flush(file);
}

/* Where owners and modes cannot change (FAT, NFS, a user namespace), the file is still worth
 * having. The group's rights pass only to the same group. */
static void hand_over(const struct output_file *file)
{
    const struct output_target *target = &file->target;
    gid_t group = target->group;

    if (inherits_readers(target)) {
        mode_t mode = (target->status.st_mode & 0666) | 0600;

        if (mode & S_IRWXG && !fchown(file->fd, (uid_t)-1, target->status.st_gid))
            group = target->status.st_gid;
        else
            mode &= ~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3;
        fchmod(file->fd, mode);
    }
    if (target->owner != geteuid())
        (void)!fchown(file->fd, target->owner, group);
}

static struct error *publish(struct output_file *file)
{
    const struct output_target *target = &file->target;

    /* Some file systems report a full disk only now. */
    if (fdatasync(file->fd) && errno != EINVAL)
        return error_errno(errno, "cannot write");
    if (!file->draft_name) {
        AUTO_FREE char *path = descriptor_path(file->fd);
        AUTO_FREE char *name = new_draft_name();

        if (linkat(AT_FDCWD, path, target->folder_fd, name, AT_SYMLINK_FOLLOW))
            return error_errno(errno, "cannot create");
        file->draft_name = TAKE(name);
    }
    if (renameat(target->folder_fd, file->draft_name, target->folder_fd, target->name))
        return error_errno(errno, "cannot put the file in place");
    free(TAKE(file->draft_name));
    hand_over(file);
    return NULL;
}

struct error *output_file_commit(struct output_file *file)
{
    flush(file);
    TRY_CONTEXT(TAKE(file->failure), "%s", file->label);
    if (!is_in_place(file))
        TRY_CONTEXT(publish(file), "%s", file->label);
    return NULL;
}

static void discard(struct output_file *file)
{
    if (file->draft_name)
        unlinkat(file->target.folder_fd, file->draft_name, 0);
    fd_close(&file->fd);
    output_target_free(&file->target);
    error_free(file->failure);
    VEC_FREE(&file->buffer);
    free(file->draft_name);
    free(file->label);
    free(file);
}

void output_file_release(struct output_file **file)
{
    if (*file)
        discard(TAKE(*file));
}

struct error *output_file_save(const char *path, const void *data, size_t len)
{
    AUTO_OUTPUT_FILE struct output_file *file = NULL;

    TRY(output_file_open(path, true, &file));
    output_file_write(file, data, len);
    return output_file_commit(file);
}

bool output_file_is_terminal(const char *path)
{
    AUTO_OUTPUT_FILE struct output_file *file = NULL;
    AUTO_ERROR struct error *failure = locate(path, &file);

    if (failure ||
        (file->target.kind != OUTPUT_DESCRIPTOR && !S_ISCHR(file->target.status.st_mode)))
        return false;
    failure = open_in_place(file, O_NONBLOCK);
    return !failure && isatty(file->fd);
}
