#include "capture/sources/heap/alloc_files.h"

#include <stdlib.h>

#include "base/cursor.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/loop.h"
#include "process/named_file.h"
#include "worker/worker.h"

#define MAX_FILES 16384
#define JOB_TIMEOUT_NS (20 * NS_PER_SECOND)
#define MAX_REPLY_BYTES (sizeof(uint32_t) + ALLOC_MAX_POINTS * sizeof(struct placed_point))

static struct alloc_file *file_new(struct alloc_files *files, const char *path)
{
    struct alloc_file *file = xcalloc(1, sizeof(*file));

    *file =
        (struct alloc_file){xstrdup(path), .opened = opened_file_from_reply(NULL), .owner = files};
    VEC_PUSH(&files->all, file);
    return file;
}

/* Probes in one file under two names would double the cost. */
static struct alloc_file *find_same(const struct alloc_file *file)
{
    VEC_FOR_EACH(other, &file->owner->all) {
        const struct opened_file *opened = &(*other)->opened;

        if (*other != file && (*other)->points.len &&
            opened->stamp.device == file->opened.stamp.device &&
            opened->inode_number == file->opened.inode_number)
            return *other;
    }
    return NULL;
}

/* Setting and removing a probe reads the file, under a lock that the loop needs too. Of the kinds
 * that are not local, only an overlay has ambiguous inodes, and every container runs from one. */
static bool is_served(const struct opened_file *opened)
{
    return opened->stamp.is_remote && !opened->inode_is_ambiguous;
}

static void on_result(void *context, const struct worker_result *result)
{
    struct alloc_file *file = context;
    struct cursor reply = cursor_over(result->reply);

    file->owner->unread_count--;
    if (result->outcome != WORKER_REPLIED) {
        notice(file->owner->notices,
               result->outcome == WORKER_JOB_FAILED && !result->was_cut_short ? NOTICE_DEBUG
                                                                              : NOTICE_WARNING,
               "--heap: cannot look for allocators in %s: %s", file->path, result->cause);
    } else if (!(file->same = find_same(file))) {
        file->flags = cursor_u32(&reply);
        while (cursor_left(&reply) >= sizeof(struct placed_point)) {
            struct placed_point placed;

            cursor_read(&reply, &placed, sizeof(placed));
            VEC_PUSH(&file->points, placed);
        }
    }
    if (file->points.len && file->owner->helpers && is_served(&file->opened)) {
        notice(
            file->owner->notices, NOTICE_WARNING,
            "--heap: the target has loaded %s from a file system that can hang, so its allocator "
            "is not probed in this run",
            file->path);
        VEC_FREE(&file->points);
    }
    if (!file->points.len)
        opened_file_close(&file->opened);
}

static void begin_reading(struct alloc_file *file)
{
    struct alloc_files *files = file->owner;
    const struct opened_file *opened = &file->opened;

    if (!files->worker)
        files->worker = worker_new(files->loop, WORKER_IDLE_NS);
    files->unread_count++;
    worker_submit(files->worker,
                  &(struct worker_request){
                      .job = WORKER_JOB_ALLOCATORS,
                      .fds = {opened->parcel_fd >= 0 ? opened->parcel_fd : opened->fd},
                      .fd_count = 1,
                      .max_reply_bytes = MAX_REPLY_BYTES,
                      .timeout_ns = JOB_TIMEOUT_NS,
                      .done = on_result,
                      .context = file,
                  });
}

struct alloc_file *alloc_files_add_region(struct alloc_files *files, uint32_t pid,
                                          const struct code_region *region)
{
    uint64_t identity[] = {region->inode.device, region->inode.number, region->inode.generation};
    uint64_t key = hash_bytes(identity, sizeof(identity));
    struct alloc_file *file = u64_map_get(&files->by_inode, key);
    AUTO_MESSAGE struct errand_message reply = {0};

    /* The kernel sets no breakpoint in a shared mapping. */
    if (file || !region->inode.number || region->is_shared || code_region_is_anonymous(region))
        return file;
    if (files->all.len >= MAX_FILES) {
        if (!files->has_warned_of_limit)
            notice(
                files->notices, NOTICE_WARNING,
                "--heap: the target has mapped %d files; allocators in further ones are not seen",
                MAX_FILES);
        files->has_warned_of_limit = true;
        return NULL;
    }

    /* Setting a probe reads the file, so one that is slow to open is better left alone. */
    bool is_done = file_errand_open(files->helpers, region, &(struct file_origin){.pid = pid}, NULL,
                                    NULL, &reply) == ERRAND_DONE;
    struct opened_file opened = opened_file_from_reply(is_done ? &reply : NULL);

    if (is_done && opened.fd < 0) {
        /* Later, that is what a process that has just ended looks like. */
        notice(files->notices, files->helpers ? NOTICE_DEBUG : NOTICE_WARNING,
               "--heap: cannot open %s of PID %u, so an allocator in it is not seen", region->name,
               pid);
        opened_file_close(&opened);
        return NULL;
    }
    file = file_new(files, region->name);
    file->opened = opened;
    fd_close(&file->opened.root_fd);
    u64_map_put(&files->by_inode, key, file);
    if (is_done)
        begin_reading(file);
    else
        notice(files->notices, NOTICE_WARNING,
               "--heap: %s is slow to open, so an allocator in it is not seen", region->name);
    return file;
}

struct alloc_file *alloc_files_add_command(struct alloc_files *files, const char *name)
{
    AUTO_FD int fd = named_file_open_command(name);
    struct stat status;

    if (fd < 0 || fstat(fd, &status))
        return NULL;

    struct alloc_file *file = file_new(files, name);

    file->opened.fd = TAKE_FD(fd);
    file->opened.stamp.device = status.st_dev;
    file->opened.inode_number = status.st_ino;
    begin_reading(file);
    return file;
}

void alloc_files_await(struct alloc_files *files)
{
    while (files->unread_count && !event_base_loop(files->loop, EVLOOP_ONCE)) {
    }
    worker_free(TAKE(files->worker));
    files->unread_count = 0;
}

void alloc_files_free(struct alloc_files *files)
{
    worker_free(files->worker);
    VEC_FOR_EACH(file, &files->all) {
        opened_file_close(&(*file)->opened);
        VEC_FREE(&(*file)->points);
        free((*file)->path);
        free(*file);
    }
    VEC_FREE(&files->all);
    u64_map_free(&files->by_inode);
}
