/* The writer. It only ever appends to a segment that it made itself, so what a crash left behind
 * needs no recovery. */
#include "store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "profile/values.h"
#include "store/ages.h"
#include "store/encoder.h"
#include "store/folder.h"
#include "store/record.h"

#define SECOND_NS ((int64_t)NS_PER_SECOND)
#define LOCK_NAME "lock"
#define SEGMENT_MAX_SECONDS 1800
#define SEGMENT_FULL_BYTES (16 * MIB)
#define SEGMENTS_PER_LIMIT 8 /* whole segments are removed, so each is a small part of a limit */
#define ENCODER_FULL_BYTES (2 * MIB)
#define GROUP_RECORDS 16

_Static_assert(ENCODER_FULL_BYTES / sizeof(struct intern_entry) <= TABLE_MAX_BASE,
               "readers accept every table that fits");

struct store {
    char *folder;
    int folder_fd;
    int lock_fd;
    struct store_limits limits;
    const struct notice_sink *notices;
    struct store_stats stats;
    struct segment_files files;

    /* The open segment, which is the last of `files`. */
    int fd; /* -1 where there is none */
    struct encoder encoder;
    uint64_t types_hash;
    struct bytes parity;
    uint32_t group_offset;
    unsigned group_records;
};

static struct segment_file *last_file(const struct store *store)
{
    return &store->files.items[store->files.len - 1];
}

static struct error *list_files(struct store *store)
{
    TRY(segment_files_list(store->folder_fd, &store->files));
    ages_load(store->folder_fd, &store->files);
    store->stats.bytes = 0;
    VEC_FOR_EACH(file, &store->files)
        store->stats.bytes += file->bytes;
    return NULL;
}

static void make_parents(const char *folder)
{
    AUTO_FREE char *path = xstrdup(folder);

    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        if (!slash[strspn(slash, "/")])
            break;
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
}

static struct error *take_folder(struct store *store)
{
    make_parents(store->folder);
    if (mkdir(store->folder, 0700) && errno != EEXIST)
        return error_errno(errno, "cannot make the folder");
    store->folder_fd = open(store->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->folder_fd < 0)
        return error_errno(errno, "cannot open the folder");
    store->lock_fd = openat(store->folder_fd, LOCK_NAME,
                            O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    if (store->lock_fd < 0)
        return error_errno(errno, "cannot write in the folder");
    if (flock(store->lock_fd, LOCK_EX | LOCK_NB))
        return errno == EWOULDBLOCK ? error_new("another agent is using it")
                                    : error_errno(errno, "cannot lock it");
    return list_files(store);
}

struct error *store_open(const char *folder, const struct store_limits *limits,
                         const struct notice_sink *notices, struct store **out)
{
    struct store *store = xcalloc(1, sizeof(*store));

    *store = (struct store){.folder = xstrdup(folder),
                            .folder_fd = -1,
                            .lock_fd = -1,
                            .limits = *limits,
                            .notices = notices,
                            .fd = -1};

    struct error *error = take_folder(store);

    if (error) {
        store_close(store);
        return error_wrap(error, "store %s", folder);
    }
    *out = store;
    return NULL;
}

/* A failure leaves the file as it was, if it can. */
static struct error *write_bytes(struct store *store, const struct bytes *bytes)
{
    struct segment_file *file = last_file(store);
    struct error *error = fd_write_all(store->fd, bytes->items, bytes->len);

    if (error && !ftruncate(store->fd, (off_t)file->bytes))
        return error;
    file->bytes += bytes->len;
    store->stats.bytes += bytes->len;
    return error;
}

/* The intervals are whole without their parity, so a failure only ends the segment. */
static bool end_group(struct store *store)
{
    AUTO_BYTES struct bytes bytes = {0};
    struct record record = {.kind = RECORD_PARITY,
                            .group_offset = store->group_offset,
                            .payload = bytes_span(&store->parity)};

    record_append(&bytes, &record);

    AUTO_ERROR struct error *error = write_bytes(store, &bytes);

    VEC_FREE(&store->parity);
    store->group_offset = (uint32_t)last_file(store)->bytes;
    store->group_records = 0;
    return !error;
}

/* `reason` is NULL for a file that holds no history. */
static void remove_file(struct store *store, size_t index, const char *reason)
{
    struct segment_file *file = &store->files.items[index];
    struct segment_name name = segment_file_name(file);

    if (!unlinkat(store->folder_fd, name.text, 0)) {
        if (reason)
            notice(store->notices, NOTICE_INFO, "removed %s/%s, of %" PRIu64 " bytes: %s",
                   store->folder, name.text, file->bytes, reason);
    } else if (errno != ENOENT) {
        notice(store->notices, NOTICE_WARNING, "cannot remove %s/%s: %s", store->folder, name.text,
               strerror(errno));
    }
    store->stats.bytes -= file->bytes;
    memmove(file, file + 1, (--store->files.len - index) * sizeof(*file));
}

static void end_segment(struct store *store)
{
    if (store->fd < 0)
        return;
    if (store->group_records)
        end_group(store);
    if (!last_file(store)->bytes)
        remove_file(store, store->files.len - 1, NULL);
    fd_close(&store->fd);
    encoder_free(&store->encoder);
}

/* A sync for each interval would keep a disk from sleeping, for little gain. */
static void end_segment_durably(struct store *store)
{
    AUTO_FD int fd = store->fd < 0 ? -1 : fcntl(store->fd, F_DUPFD_CLOEXEC, 0);

    end_segment(store);
    if (fd >= 0 && (fdatasync(fd) || fsync(store->folder_fd)) && errno != EINVAL)
        notice(store->notices, NOTICE_WARNING, "cannot sync %s: %s", store->folder,
               strerror(errno));
}

void store_close(struct store *store)
{
    if (!store)
        return;
    end_segment_durably(store);
    if (store->stats.intervals_written)
        ages_save(store->folder_fd, &store->files);
    fd_close(&store->lock_fd);
    fd_close(&store->folder_fd);
    VEC_FREE(&store->files);
    free(store->folder);
    free(store);
}

int store_take_lock(struct store *store)
{
    return TAKE_FD(store->lock_fd);
}

void store_set_limits(struct store *store, const struct store_limits *limits)
{
    if (limits->retention_ns < store->limits.retention_ns)
        end_segment(store);
    store->limits = *limits;
}

struct store_stats store_read_stats(const struct store *store)
{
    return store->stats;
}

static uint64_t hash_types(const struct profile *profile)
{
    uint64_t hash = 0;

    VEC_FOR_EACH(type, &profile->sample_types) {
        const char *name = profile_string(profile, type->type);
        const char *unit = profile_string(profile, type->unit);

        hash = hash_combine(hash_combine(hash, hash_bytes(name, strlen(name))),
                            hash_bytes(unit, strlen(unit)));
    }
    return hash;
}

static int64_t end_unix_s(const struct profile *profile)
{
    return (profile->time_ns + profile->duration_ns) / SECOND_NS + 1;
}

static bool fits_segment(const struct store *store, const struct profile *profile)
{
    const struct segment_file *file = last_file(store);
    struct stat status;

    return profile->time_ns / SECOND_NS >= file->from_unix_s &&
           end_unix_s(profile) <= file->to_unix_s && hash_types(profile) == store->types_hash &&
           file->bytes < MIN(SEGMENT_FULL_BYTES, store->limits.max_bytes / SEGMENTS_PER_LIMIT) &&
           !fstat(store->fd, &status) && status.st_nlink && (uint64_t)status.st_size == file->bytes;
}

static struct error *begin_segment(struct store *store, const struct profile *profile)
{
    uint64_t span_s = store->limits.retention_ns / NS_PER_SECOND / SEGMENTS_PER_LIMIT;
    struct segment_file file = {
        .sequence = store->files.len ? last_file(store)->sequence + 1 : 1,
        .from_unix_s = profile->time_ns / SECOND_NS,
        .written_s = ages_uptime_s(),
    };

    file.to_unix_s =
        MAX(file.from_unix_s + (int64_t)MIN(span_s, SEGMENT_MAX_SECONDS), end_unix_s(profile));

    struct segment_name name = segment_file_name(&file);

    store->fd = openat(store->folder_fd, name.text,
                       O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, SEGMENT_MODE);
    if (store->fd < 0)
        return error_errno(errno, "cannot create %s", name.text);
    fchmod(store->fd, SEGMENT_MODE); /* who may read is the folder's choice, not the umask's */
    segment_mark_open(store->fd);
    ages_save(store->folder_fd, &store->files);
    VEC_PUSH(&store->files, file);
    store->types_hash = hash_types(profile);
    store->group_offset = 0;
    return NULL;
}

/* Someone who frees disk space may remove the whole folder. */
static struct error *retake_removed_folder(struct store *store)
{
    struct stat status;

    if (store->folder_fd >= 0 && (fstat(store->folder_fd, &status) || status.st_nlink))
        return NULL;
    if (store->fd >= 0)
        end_segment(store);
    fd_close(&store->lock_fd);
    fd_close(&store->folder_fd);
    store->files.len = 0;

    struct error *error = take_folder(store);

    if (error)
        fd_close(&store->folder_fd);
    return error;
}

static struct error *write_interval(struct store *store, const struct profile *profile)
{
    AUTO_BYTES struct bytes payload = {0};
    AUTO_BYTES struct bytes bytes = {0};

    TRY(retake_removed_folder(store));
    if (store->fd >= 0 && !fits_segment(store, profile))
        end_segment(store);
    if (store->fd < 0)
        TRY(begin_segment(store, profile));
    TRY(encoder_pack(&store->encoder, profile, &payload));
    record_append(&bytes, &(struct record){.kind = RECORD_INTERVAL,
                                           .time_ns = profile->time_ns,
                                           .duration_ns = profile->duration_ns,
                                           .payload = bytes_span(&payload)});
    TRY(write_bytes(store, &bytes));
    last_file(store)->written_s = ages_uptime_s();
    record_add_to_parity(&store->parity, bytes_span(&bytes));
    store->group_records++;

    /* Every interval leans on the first, so that is a group of its own. */
    bool ends_group = !store->group_offset || store->group_records == GROUP_RECORDS;

    if ((ends_group && !end_group(store)) ||
        encoder_memory_bytes(&store->encoder) >= ENCODER_FULL_BYTES)
        end_segment(store);
    return NULL;
}

/* The wall clock has no say in either limit. The `spared` newest stay. */
static void enforce_limits(struct store *store, size_t spared)
{
    int64_t now_s = ages_uptime_s();
    uint64_t retention_ns = store->limits.retention_ns;
    int64_t retention_s =
        (int64_t)(retention_ns / NS_PER_SECOND) + !!(retention_ns % NS_PER_SECOND);

    for (size_t i = 0; i + spared < store->files.len;) {
        if (now_s - store->files.items[i].written_s > retention_s)
            remove_file(store, i, "it is older than --retention");
        else if (store->stats.bytes > store->limits.max_bytes)
            remove_file(store, i, "the store is over --store-size");
        else
            i++;
    }
}

static void count_failure(struct store *store, const struct profile *profile)
{
    store->stats.write_failures++;
    store->stats.dropped_samples += profile->sample_types.len ? profile_samples_taken(profile) : 0;
}

struct error *store_append(struct store *store, const struct profile *profile)
{
    if (profile->time_ns < 0 || profile->duration_ns < 0 ||
        profile->duration_ns > INT64_MAX - 2 * SEGMENT_MAX_SECONDS * SECOND_NS - profile->time_ns) {
        count_failure(store, profile);
        return error_new("store %s: the interval's time is out of range", store->folder);
    }

    struct error *error = write_interval(store, profile);

    if (error) {
        count_failure(store, profile);
        end_segment(store);
    }
    enforce_limits(store, error ? 0 : 1);
    store->stats.intervals_written += error == NULL;
    return error ? error_wrap(error, "store %s", store->folder) : NULL;
}
