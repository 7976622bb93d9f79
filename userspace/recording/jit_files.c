#include "recording/jit_files.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/account.h"
#include "base/clock.h"
#include "base/file.h"

#define SLACK_NS NS_PER_SECOND
#define MAX_WARNINGS 5

/* A JVM writes its map when `jcmd` asks, which is done after recording. */
#define LATE_MAP_NS (600 * NS_PER_SECOND)

static const char written_late[] = "it was written after the recorded process had ended";

/* Anyone can write to /tmp. */
static bool is_trusted(const struct jit_files *files, uid_t owner)
{
    uid_t caller;
    gid_t group;

    return !owner || owner == geteuid() || owner == files->origin->owner ||
           (account_sudo_caller(&caller, &group) && owner == caller);
}

/* A later process with the same PID writes to the same inode. */
static bool was_written_after_exit(const struct jit_files *files, const struct stat *status,
                                   uint32_t pid, uint64_t alive_ns)
{
    uint64_t exit_ns = survey_jit_exit_ns(files->survey, pid);

    return exit_ns > alive_ns && timespec_to_ns(status->st_mtim) >
                                     recording_origin_unix_ns(files->origin, exit_ns) + SLACK_NS;
}

static int refuse(struct jit_files *files, const char *path, const char *doubt)
{
    notice_masked(files->notices,
                  files->warning_count++ < MAX_WARNINGS ? NOTICE_WARNING : NOTICE_DEBUG,
                  "%.300s is not read: %s", path, doubt);
    return -1;
}

/* Returns NULL, or why the map is not read. */
static const char *doubt_map(const struct jit_files *files, int fd, const struct stat *status,
                             uint32_t pid, uint64_t born_ns)
{
    const struct recording_origin *origin = files->origin;
    uint64_t written_ns = timespec_to_ns(status->st_mtim);

    if (!is_trusted(files, status->st_uid) || !recording_origin_may_see(origin, fd))
        return "it belongs to another user";
    if (!origin->is_dated)
        return "the recording has no times to tell whose it is";
    if (born_ns && written_ns + SLACK_NS < recording_origin_unix_ns(origin, born_ns))
        return "it is older than the recorded process";
    if (was_written_after_exit(files, status, pid, born_ns))
        return written_late;
    if ((file_birth_ns(fd) ?: written_ns) >
        recording_origin_unix_ns(origin, files->survey->end_ns) + LATE_MAP_NS)
        return "it was made long after the recording";
    return NULL;
}

int jit_files_open_perf_map(struct jit_files *files, uint32_t pid, uint64_t born_ns)
{
    AUTO_FREE char *path = xasprintf("/tmp/perf-%u.map", pid);
    struct stat named;
    struct stat opened;

    if (lstat(path, &named))
        return -1;

    AUTO_FD int fd = S_ISREG(named.st_mode) ? recording_origin_open(path, &opened) : -1;
    bool is_open = fd >= 0 && opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
    const char *doubt = is_open ? doubt_map(files, fd, &opened, pid, born_ns)
                                : "it is no regular file that this user can open";

    return doubt ? refuse(files, path, doubt) : TAKE_FD(fd);
}

int jit_files_open_jitdump(struct jit_files *files, const struct code_region *region)
{
    struct stat status;
    AUTO_FD int fd = recording_origin_open(region->name, &status);

    if (fd < 0 || !recording_origin_may_see(files->origin, fd) ||
        !recording_origin_has_inode(fd, &region->inode))
        return -1;

    const struct surveyed_file *file = survey_file(files->survey, region);
    const char *dash = strrchr(basename(region->name), '-');
    uint32_t pid = dash ? (uint32_t)strtoul(dash + 1, NULL, 10) : 0;

    if (file && was_written_after_exit(files, &status, pid, file->first_mapped_ns))
        return refuse(files, region->name, written_late);
    return TAKE_FD(fd);
}
