#include "process/file_stamp.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/memory.h"

#define HEAD_BYTES 4096 /* holds the program headers and the build ID */
#define WHOLE_DIGEST_MAX_BYTES (256 * KIB)
#define TAIL_BYTES (64 * KIB)

/* Files get their times from a clock that moves at timer ticks, and may be this many behind. */
#define SLACK_TICKS 2

/* Of a file system that keeps no fractions of a second. */
#define WHOLE_SECONDS_SLACK_NS (2 * NS_PER_SECOND)

static uint64_t statx_ns(struct statx_timestamp time)
{
    return (uint64_t)time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

/* Asks no file server: whoever mapped the file has just done so. */
bool file_stamp_read_times(int fd, struct file_stamp *out)
{
    const unsigned wanted = STATX_SIZE | STATX_MTIME | STATX_CTIME | STATX_NLINK;
    struct statx status;

    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, wanted, &status))
        return false;
    out->device = makedev(status.stx_dev_major, status.stx_dev_minor);
    out->size = status.stx_size;
    out->modified_ns = statx_ns(status.stx_mtime);
    out->changed_ns = statx_ns(status.stx_ctime);
    out->is_deleted = !status.stx_nlink;
    out->may_miss_write =
        clock_ns(CLOCK_REALTIME) < out->changed_ns + file_time_slack_ns(out->changed_ns);
    return true;
}

/* Looks for the type and the owner's name of GNU's note, or of Go's. */
static bool has_build_id(const uint8_t *head, size_t len)
{
    return memmem(head, len, "\3\0\0\0GNU", 8) || memmem(head, len, "\4\0\0\0Go\0", 8);
}

static bool read_digest(int fd, const struct file_stamp *stamp, uint64_t *digest)
{
    uint8_t bytes[4 * HEAD_BYTES];
    ssize_t len = pread(fd, bytes, HEAD_BYTES, 0);

    if (len < 0)
        return false;
    *digest = hash_bytes(bytes, (size_t)len);
    for (uint64_t at = stamp->size - stamp->tail_bytes; at < stamp->size; at += (uint64_t)len) {
        len = pread(fd, bytes, sizeof(bytes), (off_t)at);
        if (len <= 0)
            return false;
        *digest = hash_combine(*digest, hash_bytes(bytes, (size_t)len));
    }
    return true;
}

bool file_stamp_take(int fd, struct file_stamp *out)
{
    uint8_t head[HEAD_BYTES];

    *out = (struct file_stamp){0};

    ssize_t len = file_stamp_read_times(fd, out) ? pread(fd, head, sizeof(head), 0) : -1;

    if (len < 0)
        return false;

    bool is_young = out->changed_ns + YOUNG_FILE_NS > clock_ns(CLOCK_REALTIME);

    out->is_elf = len >= SELFMAG && !memcmp(head, ELFMAG, SELFMAG);
    out->is_identified = out->is_elf && has_build_id(head, (size_t)len);
    if (out->is_elf && !out->is_identified && out->size <= WHOLE_DIGEST_MAX_BYTES) {
        out->tail_bytes = (uint32_t)out->size;
        out->is_identified = true;
    } else if (out->is_elf &&
               (!out->is_identified || is_young || !(out->changed_ns % NS_PER_SECOND))) {
        /* GNU ld leaves the symbols' names, which come last, out of the build ID. They may not be
         * in memory, so beside an ID they are read only where another build is likely. */
        out->tail_bytes = (uint32_t)MIN(out->size, TAIL_BYTES);
    }
    return read_digest(fd, out, &out->digest);
}

bool file_stamp_has_same_digest(const struct file_stamp *stamp, int fd)
{
    uint64_t digest;

    return read_digest(fd, stamp, &digest) && digest == stamp->digest;
}

/* Reads the file only where its times leave a doubt. */
static bool has_same_bytes(const struct file_stamp *old, const struct file_stamp *now, int fd)
{
    bool has_same_mtime = now->modified_ns == old->modified_ns;

    if (now->size != old->size || !(has_same_mtime || old->is_identified))
        return false;
    return (has_same_mtime && now->changed_ns == old->changed_ns && !old->may_miss_write) ||
           file_stamp_has_same_digest(old, fd);
}

bool file_stamp_has_same_times(const struct file_stamp *old, const struct file_stamp *now)
{
    return now->size == old->size && now->modified_ns == old->modified_ns &&
           (now->changed_ns == old->changed_ns || now->is_deleted);
}

bool file_stamp_is_current(const struct file_stamp *stamp, int fd)
{
    struct file_stamp now;

    return file_stamp_read_times(fd, &now) && file_stamp_has_same_times(stamp, &now) &&
           has_same_bytes(stamp, &now, fd);
}

bool file_stamp_renew(struct file_stamp *stamp, int fd)
{
    struct file_stamp old = *stamp;

    return file_stamp_read_times(fd, stamp) && has_same_bytes(&old, stamp, fd);
}

uint64_t file_time_slack_ns(uint64_t file_time_ns)
{
    struct timespec tick;

    if (!(file_time_ns % NS_PER_SECOND) || clock_getres(CLOCK_REALTIME_COARSE, &tick))
        return WHOLE_SECONDS_SLACK_NS;
    return SLACK_TICKS * timespec_to_ns(tick);
}
