#include "process/object_file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/u64_map.h"
#include "process/mapped_file.h"

#define MAX_CLOSED_FILES 2048

/* An open descriptor keeps a deleted file, but not one that `cp` overwrites in place. That happens
 * to programs under development, so a small young file is copied. */
#define COPY_MAX_BYTES (512 * KIB)
#define COPIES_MAX_BYTES (4 * MIB)

struct object_files {
    struct u64_map by_inode; /* the newest contents of each */
    struct object_file *vdso;
    dev_t root_device;
    uint64_t last_id;
    uint64_t use_clock;
    size_t closed_count;
    size_t copied_bytes;
    VEC(struct forgotten_file) forgotten;
};

struct object_files *object_files_new(void)
{
    struct object_files *files = xcalloc(1, sizeof(*files));
    struct stat root;

    if (!stat("/", &root))
        files->root_device = root.st_dev;
    return files;
}

static void destroy(struct object_file *file)
{
    VEC_PUSH(&file->owner->forgotten, (struct forgotten_file){file->id, file->stamp.size});
    free(file->path);
    free(file);
}

void object_files_free(struct object_files *files)
{
    if (!files)
        return;
    object_file_release(files->vdso);
    U64_MAP_FOR_EACH(slot, &files->by_inode)
        destroy(slot->value);
    u64_map_free(&files->by_inode);
    VEC_FREE(&files->forgotten);
    free(files);
}

static struct object_file *create(struct object_files *files, const struct code_region *region)
{
    struct object_file *file = xcalloc(1, sizeof(*file));

    *file = (struct object_file){
        .id = ++files->last_id,
        .path = xstrdup(region->name),
        .is_elf = true,
        .users = 1,
        .owner = files,
        .inode = region->inode,
        .root_fd = -1,
        .fd = -1,
        .copy_fd = -1,
    };
    return file;
}

static bool keep_recent(void *value, void *context)
{
    struct object_file *file = value;
    struct object_files *files = context;

    if (file->users || files->use_clock - file->last_used < MAX_CLOSED_FILES / 2)
        return true;
    files->closed_count--;
    destroy(file);
    return false;
}

static void list(struct object_files *files, uint64_t key, struct object_file *file)
{
    struct object_file *replaced = u64_map_put(&files->by_inode, key, file);

    file->is_listed = true;
    if (replaced && replaced->users) {
        replaced->is_listed = false;
    } else if (replaced) {
        files->closed_count--;
        destroy(replaced);
    }
    if (files->closed_count > MAX_CLOSED_FILES)
        u64_map_retain(&files->by_inode, keep_recent, files);
}

static void copy_if_young(struct object_file *file)
{
    struct object_files *files = file->owner;
    uint64_t size = file->stamp.size;

    file->is_young = file->stamp.changed_ns + YOUNG_FILE_NS > clock_ns(CLOCK_REALTIME);
    if (!file->is_young || !file->is_elf || size > COPY_MAX_BYTES ||
        files->copied_bytes + size > COPIES_MAX_BYTES)
        return;

    AUTO_FD int copy = memfd_create("young file", MFD_CLOEXEC);
    off_t offset = 0;

    if (copy < 0 || sendfile(copy, file->fd, &offset, size) != (ssize_t)size ||
        !file_stamp_is_current(&file->stamp, file->fd) ||
        !file_stamp_has_same_digest(&file->stamp, copy))
        return;
    file->copy_fd = TAKE_FD(copy);
    files->copied_bytes += size;
}

static uint64_t inode_key(uint64_t device, uint64_t number)
{
    return hash_combine(hash_combine(0, device), number);
}

static bool generations_differ(const struct inode_id *a, const struct inode_id *b)
{
    return a->has_generation && b->has_generation && a->generation != b->generation;
}

/* Whether its device and inode number, as `fd` has them, still stand for the bytes that we read. */
static bool is_current(const struct object_file *file, const struct code_region *region, int fd)
{
    return !file->overwritten_ns && !generations_differ(&file->inode, &region->inode) &&
           file_stamp_is_current(&file->stamp, fd);
}

/* While we hold a file open, its inode's number cannot pass to another, nor its device's. */
static bool is_held_and_current(const struct object_file *file, const struct code_region *region)
{
    return file->fd >= 0 && !file->inode_is_ambiguous && !file->is_racy &&
           is_current(file, region, file->fd);
}

static bool is_known(const struct object_file *file, const struct code_region *region, int fd,
                     bool may_be_in_image)
{
    if (!is_current(file, region, fd) ||
        (file->is_racy && file->stamp.tail_bytes < file->stamp.size))
        return false;
    return file->fd >= 0 || !may_be_in_image ||
           (file->stamp.is_identified && !strcmp(file->path, region->name) &&
            file_stamp_has_same_digest(&file->stamp, fd));
}

/* All regions of one file share it, so that their frames merge. */
struct object_file *object_files_stand_in(struct object_files *files,
                                          const struct code_region *region)
{
    uint64_t key = hash_combine(inode_key(region->inode.device, region->inode.number),
                                region->inode.generation);

    key = hash_combine(key, hash_bytes(region->name, strlen(region->name)));

    struct object_file *file = u64_map_get(&files->by_inode, key);

    if (file)
        return object_file_retain(file);
    file = create(files, region);
    file->is_missing = true;
    list(files, key, file);
    return file;
}

static struct object_file *vdso_file(struct object_files *files, const struct code_region *region)
{
    if (!files->vdso) {
        files->vdso = create(files, region);
        files->vdso->copy_fd = mapped_file_open_vdso();
    }
    return object_file_retain(files->vdso);
}

static void date(struct object_file *file, uint64_t read_ns)
{
    const struct file_stamp *stamp = &file->stamp;
    uint64_t slack_ns = file_time_slack_ns(stamp->changed_ns);
    bool is_by_our_clock = stamp->changed_ns < read_ns + slack_ns;

    file->is_racy = is_by_our_clock && read_ns < stamp->changed_ns + slack_ns;
    file->changed_by_ns = file->known_since_ns = MIN(stamp->changed_ns + slack_ns, read_ns);
    if (is_by_our_clock && stamp->modified_ns <= stamp->changed_ns)
        file->written_ns = stamp->modified_ns;
}

static void hold(struct object_file *file, int fd, const struct code_region *region,
                 const struct file_origin *origin)
{
    file->fd = fd;
    file->root_fd = mapped_file_open_foreign_root(origin);
    if (strcmp(file->path, region->name) != 0) {
        free(file->path);
        file->path = xstrdup(region->name);
    }
    copy_if_young(file);
}

struct object_file *object_files_open(struct object_files *files, const struct code_region *region,
                                      const struct file_origin *origin)
{
    uint64_t key = inode_key(region->inode.device, region->inode.number);
    struct object_file *file = u64_map_get(&files->by_inode, key);
    struct file_stamp stamp;
    struct stat status;

    if (!region->inode.number) {
        /* A 32-bit process has a vdso of its own. */
        bool is_our_vdso = !strcmp(region->name, "[vdso]") && region->start > UINT32_MAX;

        return is_our_vdso ? vdso_file(files, region) : object_files_stand_in(files, region);
    }
    if (file && is_held_and_current(file, region))
        return object_file_retain(file);

    AUTO_FD int fd = mapped_file_open(region, origin, &status);

    if (fd < 0)
        return object_files_stand_in(files, region);

    bool is_on_our_root = status.st_dev == files->root_device;
    bool may_be_in_image = !is_on_our_root && mapped_file_may_be_in_image(fd, &status);

    key = inode_key(status.st_dev, status.st_ino);
    file = u64_map_get(&files->by_inode, key);
    if (file && is_known(file, region, fd, may_be_in_image)) {
        object_file_retain(file);
        if (file->is_racy)
            date(file, clock_ns(CLOCK_REALTIME));
        if (file->fd >= 0)
            return file;
        hold(file, TAKE_FD(fd), region, origin);
    } else if (file_stamp_take(fd, &stamp)) {
        file = create(files, region);
        file->stamp = file->latest = stamp;
        file->is_elf = stamp.is_elf;
        file->inode_is_ambiguous = mapped_file_inode_is_ambiguous(fd);
        file->is_on_our_root = is_on_our_root;
        list(files, key, file);
        hold(file, TAKE_FD(fd), region, origin);
        date(file, clock_ns(CLOCK_REALTIME));
    } else {
        return object_files_stand_in(files, region);
    }
    if (may_be_in_image)
        file->known_since_ns = clock_ns(CLOCK_REALTIME);
    return file;
}

struct object_file *object_files_open_recorded(struct object_files *files,
                                               const struct code_region *region,
                                               const struct recording *recording)
{
    struct object_file *file = object_files_stand_in(files, region);

    if (file->users == 1) {
        file->fd = recording->open_file(recording->context, region);
        file->is_missing = file->fd < 0 || !file_stamp_take(file->fd, &file->stamp);
        file->latest = file->stamp;
        file->is_on_our_root = true;
    }
    return file;
}

struct object_file *object_file_retain(struct object_file *file)
{
    if (!file->users++)
        file->owner->closed_count--;
    return file;
}

static void unlist_if_deleted(struct object_file *file)
{
    struct stat status;

    if (!file->is_listed || file->fd < 0 || fstat(file->fd, &status) || status.st_nlink)
        return;

    uint64_t key = inode_key(status.st_dev, status.st_ino);

    if (u64_map_get(&file->owner->by_inode, key) == file) {
        u64_map_remove(&file->owner->by_inode, key);
        file->is_listed = false;
    }
}

void object_file_release(struct object_file *file)
{
    if (!file || --file->users)
        return;

    struct object_files *files = file->owner;

    unlist_if_deleted(file);
    if (file->copy_fd >= 0)
        files->copied_bytes -= file->stamp.size;
    fd_close(&file->root_fd);
    fd_close(&file->copy_fd);
    fd_close(&file->fd);
    if (!file->is_listed) {
        destroy(file);
        return;
    }
    file->last_used = ++files->use_clock;
    files->closed_count++;
}

bool object_files_take_forgotten(struct object_files *files, struct forgotten_file *out)
{
    if (!files->forgotten.len)
        return false;
    *out = files->forgotten.items[--files->forgotten.len];
    return true;
}

int object_file_contents(const struct object_file *file)
{
    struct file_stamp stamp = file->latest;

    if (file->copy_fd >= 0)
        return file->copy_fd;
    return file->fd >= 0 && file_stamp_renew(&stamp, file->fd) ? file->fd : -1;
}

struct file_stamp object_file_stamp(const struct object_file *file)
{
    return file->copy_fd >= 0 ? (struct file_stamp){0} : file->latest;
}

uint64_t object_file_overwritten_ns(struct object_file *file, uint64_t occasion)
{
    if (file->overwritten_ns || file->fd < 0 || file->checked_at == occasion)
        return file->overwritten_ns;
    file->checked_at = occasion;

    struct file_stamp stamp = file->latest;

    if (file_stamp_renew(&stamp, file->fd))
        file->latest = stamp;
    else if (stamp.changed_ns != file->latest.changed_ns)
        file->overwritten_ns = stamp.changed_ns;
    return file->overwritten_ns;
}
