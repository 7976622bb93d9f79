/* The files that processes map: opened while that is still possible, checked to be the mapped
 * ones, and held for as long as samples need them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"
#include "process/event.h"
#include "process/file_errands.h"
#include "process/recording.h"

struct object_files;

struct object_file {
    uint64_t id; /* stands for these bytes for ever */
    char *path;  /* where it was last opened */
    int root_fd; /* the root that `path` is in, while the file is open; -1 where that is ours */
    bool is_elf;
    bool is_missing;     /* a stand-in for a file that could not be opened */
    bool is_on_our_root; /* so holding it keeps nobody from unmounting */
    bool is_young;       /* written so recently that it may well be written again */
    uint32_t users;

    /* Of the descriptors that we hold, while the file is open and not on our root. */
    const void
        *holder; /* the mapping through whose process they were opened; NULL once it is gone */
    uint64_t mount_id;
    bool is_on_needed_mount; /* as in struct opened_file */

    /* In Unix time. */
    uint64_t written_ns;     /* the time of the last write, where the file shows one; or 0 */
    uint64_t changed_by_ns;  /* nothing happened to the file between this and when we read it */
    uint64_t known_since_ns; /* likewise, and its device held no other image */

    /* Private. */
    struct object_files *owner;
    struct inode_id inode;
    uint64_t key; /* in its owner's list */
    enum file_system_kind kind;
    int fd;
    int parcel_fd;
    int copy_fd;
    struct file_stamp stamp;  /* from when we first read it */
    struct file_stamp latest; /* of the same bytes */
    uint64_t checked_at;      /* as given to object_file_overwritten_ns */
    uint64_t overwritten_ns;
    uint64_t last_used;
    bool is_listed;
    bool is_racy; /* read so soon after a change that the next one may leave the same times */
    bool inode_is_ambiguous;
};

/* A file whose id will not be met again. */
struct forgotten_file {
    uint64_t id;
    uint64_t size;
};

/* `helpers` is borrowed, and may be NULL where waiting does no harm. */
struct object_files *object_files_new(struct helpers *helpers);

/* Every file must have been released. */
void object_files_free(struct object_files *files);

/* Returns a new reference. A file that cannot be found is returned too, without contents. */
struct object_file *object_files_open(struct object_files *files, const struct code_region *region,
                                      const struct file_origin *origin);

/* The two halves of that. The first returns NULL where a helper has to look for the file; the
 * second takes what it needs of the result. */
struct object_file *object_files_find_held(struct object_files *files,
                                           const struct code_region *region);
struct object_file *object_files_adopt(struct object_files *files, const struct code_region *region,
                                       struct opened_file *opened, const void *holder);

/* As object_files_open, for a file of a recording. */
struct object_file *object_files_open_recorded(struct object_files *files,
                                               const struct code_region *region,
                                               const struct recording *recording);

/* Returns a new reference to a file without contents. */
struct object_file *object_files_stand_in(struct object_files *files,
                                          const struct code_region *region);

struct object_file *object_file_retain(struct object_file *file);

/* The last release closes the file. Unless it was deleted, its id is remembered for when it is next
 * mapped. */
void object_file_release(struct object_file *file);

/* Whether we may be all that keeps the file's mount busy. */
bool object_file_lacks_holder(const struct object_file *file);

/* Swaps the file's descriptors for those of `opened`, if that has the same bytes. */
void object_file_hold_through(struct object_file *file, const struct code_region *region,
                              struct opened_file *opened, const void *holder);

/* Whether any file is held on another mount than our root. */
bool object_files_hold_mounts(const struct object_files *files);

struct helpers *object_files_helpers(const struct object_files *files);

/* Gives each once, so that what is cached about it can go. Returns false where there is none. */
bool object_files_take_forgotten(struct object_files *files, struct forgotten_file *out);

/* A borrowed descriptor or parcel for the bytes that were mapped, or -1 where they were never found
 * or have since been overwritten. */
int object_file_contents(const struct object_file *file);

/* What the contents must still match when they are read. Zeroed where they cannot change. */
struct file_stamp object_file_stamp(const struct object_file *file);

/* The Unix time at which the file got other bytes, or 0. It looks once for each `occasion`. */
uint64_t object_file_overwritten_ns(struct object_file *file, uint64_t occasion);
