#include "agent/heap/oom_folder.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "host/cache_folder.h"

/* As in oom-20260301T031200Z-1234-nginx.pb.gz. */
#define NAME_PATTERN "oom-????????T??????Z-[0-9]*-*.pb.gz"
#define NAME_BEFORE_PID "oom-20260301T031200Z-"
#define DRAFT_NAME ".oom-draft"

char *oom_folder_default(const char *store_folder)
{
    return store_folder ? xasprintf("%s/oom", store_folder) : cache_folder("cbpfprof/oom");
}

static void make_with_parents(const char *folder)
{
    AUTO_FREE char *path = xstrdup(folder);

    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

/* Whoever else could change the folder could make us write or remove other files. */
static struct error *open_folder(const char *folder, int *out)
{
    struct stat status;

    make_with_parents(folder);
    if (mkdir(folder, 0700) && errno != EEXIST)
        return error_errno(errno, "cannot make %s", folder);

    AUTO_FD int fd = open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0 || fstat(fd, &status))
        return error_errno(errno, "cannot open %s as a folder that is no symlink", folder);
    if (status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH))
        return error_new("other users can change %s", folder);
    if (faccessat(fd, ".", W_OK, AT_EACCESS))
        return error_errno(errno, "cannot write to %s", folder);
    *out = TAKE_FD(fd);
    return NULL;
}

struct error *oom_folder_prepare(const char *folder)
{
    AUTO_FD int fd = -1;

    return open_folder(folder, &fd);
}

char *oom_file_name(int64_t unix_ns, uint32_t pid, const char *comm)
{
    AUTO_FREE char *program = xstrdup(comm);
    time_t seconds = unix_ns / (int64_t)NS_PER_SECOND;
    char when[32] = "";
    struct tm utc;

    for (char *at = program; *at; at++) {
        if (!isalnum((unsigned char)*at) && !strchr("-.", *at))
            *at = '_';
    }
    if (gmtime_r(&seconds, &utc))
        strftime(when, sizeof(when), "%Y%m%dT%H%M%SZ", &utc);
    return xasprintf("oom-%s-%" PRIu32 "-%s.pb.gz", when, pid, program);
}

static int is_ours(const struct dirent *entry)
{
    return !fnmatch(NAME_PATTERN, entry->d_name, 0);
}

static int newest_first(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*b)->d_name, (*a)->d_name);
}

static const char *program_of(const char *name)
{
    return strchr(name + strlen(NAME_BEFORE_PID), '-');
}

struct kept_files {
    const char *names[OOM_FILES_MAX];
    size_t count;
    uint64_t bytes;
};

static bool try_to_keep(struct kept_files *kept, const char *name, uint64_t bytes)
{
    size_t namesakes = 0;

    for (size_t i = 0; i < kept->count; i++)
        namesakes += !strcmp(program_of(kept->names[i]), program_of(name));
    if (kept->count == OOM_FILES_MAX || namesakes == OOM_FILES_PER_PROGRAM ||
        kept->bytes + bytes > OOM_FOLDER_MAX_BYTES)
        return false;
    kept->names[kept->count++] = name;
    kept->bytes += bytes;
    return true;
}

/* The new file stays even where the clock has been set back. */
static void prune(int folder_fd, const char *new_name, uint64_t new_bytes)
{
    struct kept_files kept = {{new_name}, 1, new_bytes};
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandirat(folder_fd, ".", &entries, is_ours, newest_first);

    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        struct stat status;

        if (strcmp(name, new_name) != 0 &&
            !fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) &&
            !try_to_keep(&kept, name, (uint64_t)status.st_size))
            unlinkat(folder_fd, name, 0);
    }
    for (int i = 0; i < count; i++)
        free(entries[i]);
}

/* Agents that share a folder take turns, so one name serves for every draft. */
static struct error *write_whole(int folder_fd, const char *name, struct span contents)
{
    unlinkat(folder_fd, DRAFT_NAME, 0);

    AUTO_FD int fd = openat(folder_fd, DRAFT_NAME, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0)
        return error_errno(errno, "cannot create");
    TRY(fd_write_all(fd, contents.data, contents.len));
    if (fdatasync(fd) && errno != EINVAL)
        return error_errno(errno, "cannot write");
    if (renameat(folder_fd, DRAFT_NAME, folder_fd, name))
        return error_errno(errno, "cannot put the file in place");
    return NULL;
}

struct error *oom_folder_add(const char *folder, const char *name, struct span contents)
{
    AUTO_FD int fd = -1;

    if (contents.len > OOM_FOLDER_MAX_BYTES)
        return error_new("it is larger than %d MiB", (int)(OOM_FOLDER_MAX_BYTES / MIB));
    TRY(open_folder(folder, &fd));
    flock(fd, LOCK_EX);

    struct error *error = write_whole(fd, name, contents);

    if (error) {
        unlinkat(fd, DRAFT_NAME, 0);
        return error_wrap(error, "%s/%s", folder, name);
    }
    prune(fd, name, contents.len);
    return NULL;
}
