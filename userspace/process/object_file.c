#include "process/object_file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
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
    struct helpers *helpers;
    size_t off_root_count; /* of the open files */
    uint64_t last_id;
    uint64_t use_clock;
    size_t closed_count;
    size_t copied_bytes;
    VEC(struct forgotten_file) forgotten;
};

struct object_files *object_files_new(struct helpers *helpers)
{
    struct object_files *files = xcalloc(1, sizeof(*files));

    files->helpers = helpers;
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
        .parcel_fd = -1,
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
    file->key = key;
    if (replaced && replaced->users) {
        replaced->is_listed = false;
    } else if (replaced) {
        files->closed_count--;
        destroy(replaced);
    }
    if (files->closed_count > MAX_CLOSED_FILES)
        u64_map_retain(&files->by_inode, keep_recent, files);
}

static int contents_of(const struct object_file *file)
{
    return file->parcel_fd >= 0 ? file->parcel_fd : file->fd;
}

/* Returns false where that would have to ask a server. */
static bool read_times(const struct object_file *file, struct file_stamp *out)
{
    return file->fd >= 0 && file->kind != FILE_SYSTEM_OTHER && file_stamp_read_times(file->fd, out);
}

static bool is_untouched(const struct object_file *file, const struct file_stamp *stamp)
{
    struct file_stamp now;

    return !stamp->may_miss_write && read_times(file, &now) &&
           now.changed_ns == stamp->changed_ns && file_stamp_has_same_times(stamp, &now);
}

static void copy_if_young(struct object_file *file)
{
    struct object_files *files = file->owner;
    uint64_t size = file->stamp.size;

    file->is_young = file->stamp.changed_ns + YOUNG_FILE_NS > clock_ns(CLOCK_REALTIME);
    if (!file->is_young || !file->is_elf || size > COPY_MAX_BYTES ||
        files->copied_bytes + size > COPIES_MAX_BYTES)
        return;
    file->copy_fd = file_errand_copy(files->helpers, contents_of(file), &file->stamp);
    files->copied_bytes += file->copy_fd < 0 ? 0 : size;
}

static uint64_t inode_key(uint64_t device, uint64_t number)
{
    return hash_combine(hash_combine(0, device), number);
}

static bool generations_differ(const struct inode_id *a, const struct inode_id *b)
{
    return a->has_generation && b->has_generation && a->generation != b->generation;
}

/* While we hold a file open, its inode's number cannot pass to another, nor its device's. */
static bool is_held_and_current(const struct object_file *file, const struct code_region *region)
{
    return !file->inode_is_ambiguous && !file->is_racy && !file->overwritten_ns &&
           !generations_differ(&file->inode, &region->inode) && !object_file_lacks_holder(file) &&
           is_untouched(file, &file->stamp);
}

/* Whether `opened`, which has the file's device and inode number, has the bytes that we read. */
static bool is_known(const struct object_file *file, const struct code_region *region,
                     const struct opened_file *opened)
{
    const struct file_stamp *old = &file->stamp, *now = &opened->stamp;
    bool may_be_other_image = file->fd < 0 && opened->may_be_in_image;

    if (file->overwritten_ns || generations_differ(&file->inode, &region->inode) ||
        !file_stamp_has_same_times(old, now) || (file->is_racy && old->tail_bytes < old->size) ||
        (may_be_other_image && (!old->is_identified || strcmp(file->path, region->name) != 0)))
        return false;
    if (old->tail_bytes == now->tail_bytes)
        return old->digest == now->digest;
    return !old->may_miss_write && !may_be_other_image;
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

/* Others borrow the descriptor, so it keeps its number. */
static void replace_fd(int *held, int *fresh)
{
    if (*held < 0)
        *held = TAKE_FD(*fresh);
    else if (*fresh >= 0)
        dup3(*fresh, *held, O_CLOEXEC);
}

static void count_hold(struct object_file *file, int change)
{
    if (file->fd >= 0 && !file->is_on_our_root)
        file->owner->off_root_count += (size_t)change;
}

static void hold(struct object_file *file, const struct code_region *region,
                 struct opened_file *opened, const void *holder)
{
    bool was_closed = file->fd < 0;

    count_hold(file, -1);
    replace_fd(&file->fd, &opened->fd);
    replace_fd(&file->parcel_fd, &opened->parcel_fd);
    fd_close(&file->root_fd);
    file->root_fd = TAKE_FD(opened->root_fd);
    file->kind = opened->kind;
    file->holder = holder;
    file->mount_id = opened->mount_id;
    file->is_on_our_root = opened->is_on_our_root;
    file->is_on_needed_mount = opened->is_on_needed_mount;
    count_hold(file, 1);
    if (strcmp(file->path, region->name) != 0) {
        free(file->path);
        file->path = xstrdup(region->name);
    }
    if (was_closed)
        copy_if_young(file);
}

bool object_file_lacks_holder(const struct object_file *file)
{
    return file->fd >= 0 && !file->is_on_our_root && !file->holder;
}

void object_file_hold_through(struct object_file *file, const struct code_region *region,
                              struct opened_file *opened, const void *holder)
{
    /* The inode that we hold keeps its number, and the stamp goes on guarding its bytes. */
    if (opened->fd >= 0 && inode_key(opened->stamp.device, opened->inode_number) == file->key &&
        opened->stamp.size == file->latest.size &&
        opened->stamp.modified_ns == file->latest.modified_ns)
        hold(file, region, opened, holder);
}

bool object_files_hold_mounts(const struct object_files *files)
{
    return files->off_root_count;
}

struct helpers *object_files_helpers(const struct object_files *files)
{
    return files->helpers;
}

struct object_file *object_files_find_held(struct object_files *files,
                                           const struct code_region *region)
{
    if (!region->inode.number) {
        /* A 32-bit process has a vdso of its own. */
        bool is_our_vdso = !strcmp(region->name, "[vdso]") && region->start > UINT32_MAX;

        return is_our_vdso ? vdso_file(files, region) : object_files_stand_in(files, region);
    }

    struct object_file *file =
        u64_map_get(&files->by_inode, inode_key(region->inode.device, region->inode.number));

    return file && is_held_and_current(file, region) ? object_file_retain(file) : NULL;
}

struct object_file *object_files_adopt(struct object_files *files, const struct code_region *region,
                                       struct opened_file *opened, const void *holder)
{
    if (opened->fd < 0)
        return object_files_stand_in(files, region);

    uint64_t key = inode_key(opened->stamp.device, opened->inode_number);
    struct object_file *file = u64_map_get(&files->by_inode, key);
    bool was_known = file && is_known(file, region, opened);

    if (was_known) {
        object_file_retain(file);
    } else {
        file = create(files, region);
        file->stamp = file->latest = opened->stamp;
        file->is_elf = opened->stamp.is_elf;
        file->inode_is_ambiguous = opened->inode_is_ambiguous;
        list(files, key, file);
    }
    if (!was_known || file->is_racy)
        date(file, opened->read_unix_ns);
    if (file->fd < 0 && opened->may_be_in_image)
        file->known_since_ns = opened->read_unix_ns;
    if (file->fd < 0 || object_file_lacks_holder(file))
        hold(file, region, opened, holder);
    return file;
}

struct object_file *object_files_open(struct object_files *files, const struct code_region *region,
                                      const struct file_origin *origin)
{
    struct object_file *held = object_files_find_held(files, region);
    AUTO_MESSAGE struct errand_message reply = {0};

    if (held)
        return held;
    file_errand_open(files->helpers, region, origin, NULL, NULL, &reply);

    AUTO_OPENED struct opened_file opened = opened_file_from_reply(&reply);

    return object_files_adopt(files, region, &opened, NULL);
}

struct object_file *object_files_open_recorded(struct object_files *files,
                                               const struct code_region *region,
                                               const struct recording *recording)
{
    struct object_file *file = object_files_stand_in(files, region);

    if (file->users == 1) {
        file->fd = recording->open_file(recording->context, region);
        file->is_on_our_root = true;
        file->is_missing = file->fd < 0 || !file_stamp_take(file->fd, &file->stamp);
        file->latest = file->stamp;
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
    struct file_stamp now;

    if (file->is_listed && read_times(file, &now) && now.is_deleted) {
        u64_map_remove(&file->owner->by_inode, file->key);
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
    count_hold(file, -1);
    fd_close(&file->parcel_fd);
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

/* As file_stamp_renew. Where a helper is late, the times alone decide, if we know them. */
static bool renew(const struct object_file *file, struct file_stamp *stamp)
{
    struct file_stamp old = *stamp;
    bool is_same = true;

    if (is_untouched(file, stamp) ||
        file_errand_renew(file->owner->helpers, contents_of(file), stamp, &is_same))
        return is_same;
    if (read_times(file, stamp) &&
        (stamp->size != old.size || stamp->modified_ns != old.modified_ns))
        return false;
    *stamp = old;
    return true;
}

int object_file_contents(const struct object_file *file)
{
    struct file_stamp stamp = file->latest;

    if (file->copy_fd >= 0)
        return file->copy_fd;
    return file->fd >= 0 && renew(file, &stamp) ? contents_of(file) : -1;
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

    if (renew(file, &stamp))
        file->latest = stamp;
    else if (stamp.changed_ns != file->latest.changed_ns)
        file->overwritten_ns = stamp.changed_ns;
    return file->overwritten_ns;
}
