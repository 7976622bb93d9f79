#include "process/object_file.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/u64_map.h"
#include "process/mapped_file.h"

#define MAX_CLOSED_FILES 2048
#define HEAD_BYTES 4096 /* holds the program headers and the build ID */

/* An open descriptor keeps a deleted file, but not one that `cp` overwrites in place. That happens
 * to programs under development, so a small young file is copied. */
#define YOUNG_NS (600 * NS_PER_SECOND)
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
    VEC_PUSH(&file->owner->forgotten, (struct forgotten_file){file->id, file->size});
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

static uint64_t read_head(int fd, bool *is_elf)
{
    uint8_t head[HEAD_BYTES];
    ssize_t len = pread(fd, head, sizeof(head), 0);

    *is_elf = len >= SELFMAG && !memcmp(head, ELFMAG, SELFMAG);
    return hash_bytes(head, len > 0 ? (size_t)len : 0);
}

static void copy_if_young(struct object_file *file)
{
    struct object_files *files = file->owner;

    file->is_young = file->changed_ns + YOUNG_NS > clock_ns(CLOCK_REALTIME);
    if (!file->is_young || !file->is_elf || file->size > COPY_MAX_BYTES ||
        files->copied_bytes + file->size > COPIES_MAX_BYTES)
        return;

    AUTO_FD int copy = memfd_create("young file", MFD_CLOEXEC);
    off_t offset = 0;

    if (copy < 0 || sendfile(copy, file->fd, &offset, file->size) != (ssize_t)file->size)
        return;
    file->copy_fd = TAKE_FD(copy);
    files->copied_bytes += file->size;
}

static bool has_status(const struct object_file *file, const struct stat *status)
{
    /* Unlinking a file moves its change time too. */
    return file->size == (uint64_t)status->st_size &&
           file->modified_ns == timespec_to_ns(status->st_mtim) &&
           (file->changed_ns == timespec_to_ns(status->st_ctim) ||
            (file->fd >= 0 && !status->st_nlink));
}

static uint64_t inode_key(uint64_t device, uint64_t number)
{
    return hash_combine(hash_combine(0, device), number);
}

static bool generations_differ(const struct inode_id *a, const struct inode_id *b)
{
    return a->has_generation && b->has_generation && a->generation != b->generation;
}

/* While we hold a file open, its inode's number cannot pass to another. */
static bool is_held_and_current(const struct object_file *file, const struct code_region *region,
                                const struct file_origin *origin)
{
    struct stat status;

    return file->fd >= 0 && !file->inode_is_ambiguous &&
           !generations_differ(&file->inode, &region->inode) && !fstat(file->fd, &status) &&
           has_status(file, &status) && !mapped_file_is_newer(&status, origin);
}

/* One stand-in for all regions of a file that cannot be opened, so that their frames merge. */
static struct object_file *missing_file(struct object_files *files, uint64_t region_key,
                                        const struct code_region *region)
{
    uint64_t key = hash_combine(hash_combine(region_key, region->inode.generation),
                                hash_bytes(region->name, strlen(region->name)));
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

struct object_file *object_files_open(struct object_files *files, const struct code_region *region,
                                      const struct file_origin *origin)
{
    uint64_t key = inode_key(region->inode.device, region->inode.number);
    struct object_file *file = u64_map_get(&files->by_inode, key);
    struct stat status;

    if (!region->inode.number) {
        /* A 32-bit process has a vdso of its own. */
        bool is_our_vdso = !strcmp(region->name, "[vdso]") && region->start > UINT32_MAX;

        return is_our_vdso ? vdso_file(files, region) : missing_file(files, key, region);
    }
    if (file && is_held_and_current(file, region, origin))
        return object_file_retain(file);

    AUTO_FD int fd = mapped_file_open(region, origin, &status);

    if (fd < 0)
        return missing_file(files, key, region);
    key = inode_key(status.st_dev, status.st_ino);
    file = u64_map_get(&files->by_inode, key);
    if (file && has_status(file, &status) && !generations_differ(&file->inode, &region->inode)) {
        object_file_retain(file);
    } else {
        file = create(files, region);
        file->size = (uint64_t)status.st_size;
        file->modified_ns = timespec_to_ns(status.st_mtim);
        file->changed_ns = timespec_to_ns(status.st_ctim);
        file->head_digest = read_head(fd, &file->is_elf);
        file->inode_is_ambiguous = mapped_file_inode_is_ambiguous(fd);
        file->is_on_our_root = status.st_dev == files->root_device;
        list(files, key, file);
    }
    if (file->fd < 0) {
        file->fd = TAKE_FD(fd);
        file->root_fd = mapped_file_open_foreign_root(origin);
        if (strcmp(file->path, region->name) != 0) {
            free(file->path);
            file->path = xstrdup(region->name);
        }
        copy_if_young(file);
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
        files->copied_bytes -= file->size;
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
    struct stat status;
    bool is_elf;

    if (file->copy_fd >= 0)
        return file->copy_fd;
    if (file->fd < 0 || fstat(file->fd, &status) || (uint64_t)status.st_size != file->size)
        return -1;
    /* chmod, touch and rename change a file's times, but not its build ID. */
    if (has_status(file, &status) || read_head(file->fd, &is_elf) == file->head_digest)
        return file->fd;
    return -1;
}
