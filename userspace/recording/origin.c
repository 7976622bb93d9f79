#include "recording/origin.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "process/overlay.h"
#include "recording/perf_clock.h"
#include "symbolize/late_names.h"

/* perf takes longer than this to start and finish, and `cp` is done sooner with a short file. */
#define MIN_WRITING_NS (100 * NS_PER_MS)

/* perf's own clock drifts from Unix time: by this much, and by a share of the time since. */
#define DRIFT_NS (10 * NS_PER_SECOND)
#define DRIFT_SHARE 5000

uint64_t file_birth_ns(int fd)
{
    struct statx status;

    if (statx(fd, "", AT_EMPTY_PATH, STATX_BTIME, &status) || !(status.stx_mask & STATX_BTIME))
        return 0;
    return (uint64_t)status.stx_btime.tv_sec * NS_PER_SECOND + status.stx_btime.tv_nsec;
}

/* The recording's clock as it would stand now, if it is this boot's. */
static uint64_t read_clock_of(const struct perf_file *file)
{
    const struct perf_event_attr *attr = &file->events.items[0]->attr;
    bool is_chosen = attr->use_clockid && attr->clockid >= 0 && attr->clockid <= CLOCK_TAI;
    struct timespec now;

    return is_chosen && !clock_gettime(attr->clockid, &now) ? timespec_to_ns(now)
                                                            : perf_clock_now_ns();
}

/* What the Unix time of the first sample can be. */
struct start_bounds {
    uint64_t by_write_ns; /* at the latest */
    uint64_t by_boot_ns;  /* likewise, but for drift */
    uint64_t earliest_ns; /* or 0 */
    uint64_t drift_ns;    /* at most */
};

static struct start_bounds find_bounds(int fd, const struct stat *status,
                                       const struct perf_file *file, const struct survey *survey)
{
    uint64_t own_now_ns = read_clock_of(file);
    uint64_t now_ns = clock_ns(CLOCK_REALTIME);
    uint64_t span_ns = survey->end_ns - survey->first_ns;
    bool is_file = S_ISREG(status->st_mode);
    uint64_t written_ns = is_file ? MIN(timespec_to_ns(status->st_mtim), now_ns) : now_ns;
    uint64_t born_ns = is_file ? file_birth_ns(fd) : 0;

    if (span_ns >= written_ns)
        return (struct start_bounds){0};
    return (struct start_bounds){
        .by_write_ns = written_ns - span_ns,
        .by_boot_ns = now_ns - own_now_ns + survey->first_ns,
        /* Where perf wrote this very file, that is older than every sample. */
        .earliest_ns = born_ns + MAX(span_ns, MIN_WRITING_NS) <= written_ns ? born_ns : 0,
        .drift_ns = DRIFT_NS + (now_ns - written_ns) / DRIFT_SHARE,
    };
}

struct recording_origin recording_origin_find(int input_fd, const struct perf_file *file,
                                              const struct survey *survey)
{
    struct stat status = {.st_uid = (uid_t)-1};

    fstat(input_fd, &status);

    struct start_bounds bounds = find_bounds(input_fd, &status, file, survey);
    uint64_t start_ns = MIN(bounds.by_boot_ns, bounds.by_write_ns);
    bool bounds_agree = start_ns + DRIFT_NS > MAX(bounds.by_boot_ns, bounds.by_write_ns);

    if (survey->lacks_time)
        start_ns = bounds.earliest_ns;
    else if (file->unix_offset_ns)
        start_ns = file->unix_offset_ns + survey->first_ns;
    else if (bounds.earliest_ns < start_ns + bounds.drift_ns)
        start_ns = MAX(start_ns, bounds.earliest_ns);
    return (struct recording_origin){
        .owner = status.st_uid,
        .is_dated = start_ns,
        .may_be_of_this_boot = start_ns >= clock_ns(CLOCK_REALTIME) - clock_ns(CLOCK_BOOTTIME) &&
                               bounds.by_boot_ns < bounds.by_write_ns + bounds.drift_ns,
        .is_of_this_boot = bounds_agree && !survey->lacks_time,
        .unix_offset_ns = start_ns - survey->first_ns,
        .first_ns = survey->first_ns,
    };
}

uint64_t recording_origin_unix_ns(const struct recording_origin *origin, uint64_t time_ns)
{
    return origin->is_dated ? origin->unix_offset_ns + (time_ns ? time_ns : origin->first_ns) : 0;
}

int recording_origin_open(const char *path, struct stat *status)
{
    int fd = late_names_open_file(path);

    if (fd < 0 || !fstat(fd, status))
        return fd;
    close(fd);
    return -1;
}

static bool grants(const struct stat *status, uid_t user, mode_t to_others)
{
    return status->st_uid == user || status->st_mode & to_others;
}

bool recording_origin_may_see(const struct recording_origin *origin, int fd)
{
    if (!origin->owner || origin->owner == geteuid())
        return true;

    AUTO_FREE char *link = xasprintf("/proc/self/fd/%d", fd);
    AUTO_FREE char *path = realpath(link, NULL);
    struct stat status;

    if (!path || fstat(fd, &status) || !grants(&status, origin->owner, S_IROTH))
        return false;
    for (char *slash; (slash = strrchr(path, '/')) && slash != path;) {
        *slash = '\0';
        if (stat(path, &status) || !grants(&status, origin->owner, S_IXOTH))
            return false;
    }
    return true;
}

bool recording_origin_has_inode(int fd, const struct inode_id *inode)
{
    struct stat status;
    struct statfs system;
    struct inode_id shown;
    long generation = 0;

    if (!inode->has_generation || fstat(fd, &status) || fstatfs(fd, &system))
        return false;
    /* These two show stat a device of their own making. */
    if (system.f_type == OVERLAYFS_SUPER_MAGIC || system.f_type == BTRFS_SUPER_MAGIC)
        return (uint32_t)status.st_ino == (uint32_t)inode->number ||
               (overlay_inode_in_mappings(fd, &shown) && shown.device == inode->device &&
                shown.number == inode->number);
    if (status.st_dev != inode->device || status.st_ino != inode->number)
        return false;
    /* These two give a freed inode's number to the next new file. */
    if (inode->generation &&
        (system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC) &&
        !ioctl(fd, FS_IOC_GETVERSION, &generation))
        return (uint32_t)generation == inode->generation;
    return true;
}
