#include "capture/sources/heap/preload_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zlib.h>

#include "abi/heap_hooks.h"
#include "base/embed.h"
#include "base/file.h"

#define FOLDER_MODE 0755
#define FILE_MODE 0444
#define OTHERS_WRITE (S_IWGRP | S_IWOTH)

EMBED(heap_library, HEAP_LIBRARY_NAME);

struct span preload_file_bytes(void)
{
    return heap_library();
}

uint64_t preload_file_find_hooks(struct span file)
{
    struct span own = heap_library();
    const void *model = memmem(own.data, own.len, HEAP_HOOKS_MARK, HEAP_HOOK_SLOT_BYTES);
    size_t len = (size_t)(HEAP_HOOK_COUNT + 1) * HEAP_HOOK_SLOT_BYTES;
    const uint8_t *found = model && file.len ? memmem(file.data, file.len, model, len) : NULL;

    if (!found || (found - file.data) % HEAP_HOOK_SLOT_BYTES)
        return 0;
    return (uint64_t)(found - file.data) + HEAP_HOOK_SLOT_BYTES;
}

/* Whoever can rename a folder on the way can put another library in our place. */
static struct error *check_ancestors(const char *folder)
{
    AUTO_FREE char *path = xasprintf("%s", folder);

    for (char *slash;; *slash = 0) {
        const char *name = *path ? path : "/";
        struct stat status;

        if (lstat(name, &status))
            return error_errno(errno, "%s", name);
        if ((status.st_uid && status.st_uid != geteuid()) ||
            (status.st_mode & OTHERS_WRITE && !(status.st_mode & S_ISVTX)))
            return error_new("another user can change %s", name);
        if (!geteuid() && !(status.st_mode & S_IXOTH))
            return error_new("other users cannot enter %s", name);
        if (!(slash = strrchr(path, '/')))
            return NULL;
    }
}

static struct error *make_own_folder(const char *path)
{
    struct stat status;

    if ((mkdir(path, FOLDER_MODE) && errno != EEXIST) || lstat(path, &status))
        return error_errno(errno, "%s", path);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || status.st_mode & OTHERS_WRITE)
        return error_new("another user can change %s", path);
    if ((status.st_mode & ALLPERMS) != FOLDER_MODE && chmod(path, FOLDER_MODE))
        return error_errno(errno, "%s", path);
    return NULL;
}

static bool is_intact(const char *path)
{
    struct span own = heap_library();
    AUTO_BYTES struct bytes found = {0};
    struct stat status;

    if (lstat(path, &status) || status.st_mode != (S_IFREG | FILE_MODE) ||
        status.st_uid != geteuid())
        return false;

    AUTO_ERROR struct error *unread = file_read(path, own.len + 1, &found);

    return !unread && found.len == own.len && !memcmp(found.items, own.data, own.len);
}

static struct error *write_copy(const char *path)
{
    AUTO_FREE char *draft = xasprintf("%s.XXXXXX", path);
    AUTO_FD int fd = mkostemp(draft, O_CLOEXEC);

    if (fd < 0)
        return error_errno(errno, "%s", path);

    struct error *error = fd_write_all(fd, heap_library().data, heap_library().len);

    /* A run that started beside this one may have put its probes on a copy by now. */
    if (!error &&
        (fchmod(fd, FILE_MODE) || (link(draft, path) && !is_intact(path) && rename(draft, path))))
        error = error_errno(errno, "cannot write");
    unlink(draft);
    return error ? error_wrap(error, "%s", path) : NULL;
}

struct error *preload_file_provide_in(const char *parent, char **path)
{
    AUTO_FREE char *real = realpath(parent, NULL);
    struct statvfs mount;

    if (!real || statvfs(real, &mount))
        return error_errno(errno, "%s", parent);
    if (mount.f_flag & ST_NOEXEC)
        return error_new("%s is mounted noexec", parent);
    if (strpbrk(real, " :$"))
        return error_new("LD_PRELOAD cannot name a file in %s", real);
    TRY(check_ancestors(real));

    struct span own = heap_library();
    AUTO_FREE char *users = xasprintf("%s/" HEAP_LIBRARY_STEM "-%u", real, geteuid());
    AUTO_FREE char *builds = xasprintf("%s/%08lx", users, crc32(0, own.data, (unsigned)own.len));
    AUTO_FREE char *copy = xasprintf("%s/" HEAP_LIBRARY_NAME, builds);

    TRY(make_own_folder(users));
    TRY(make_own_folder(builds));
    if (!is_intact(copy))
        TRY(write_copy(copy));
    *path = TAKE(copy);
    return NULL;
}

struct error *preload_file_provide(char **path)
{
    /* Those that nothing cleans come first. */
    const char *parents[] = {"/var/cache", "/run",     secure_getenv("XDG_RUNTIME_DIR"), "/var/tmp",
                             "/tmp",       "/dev/shm", secure_getenv("TMPDIR")};
    AUTO_FREE char *causes = NULL;

    for (size_t i = 0; i < ARRAY_LEN(parents); i++) {
        if (!parents[i])
            continue;

        AUTO_ERROR struct error *error = preload_file_provide_in(parents[i], path);
        AUTO_FREE char *earlier = TAKE(causes);

        if (!error)
            return NULL;
        causes = xasprintf("%s%s; ", earlier ? earlier : "", error->message);
    }
    return error_new("no place for the heap sampler: %sset TMPDIR to another folder", causes);
}

void preload_file_export(const char *path, uint64_t rate)
{
    const char *others = getenv("LD_PRELOAD");
    bool has_others = others && *others;
    AUTO_FREE char *list =
        xasprintf("%s%s%s", path, has_others ? ":" : "", has_others ? others : "");
    AUTO_FREE char *rate_text = xasprintf("%" PRIu64, rate);

    setenv("LD_PRELOAD", list, true);
    setenv(HEAP_RATE_VARIABLE, rate_text, true);
}
