/* Finds the file behind a region of another process. Any call may block. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "process/event.h"

/* Where to look for a region's file. */
struct file_origin {
    uint32_t pid;
    uint32_t parent_pid;     /* likely to outlive it, with the same root or files; or 0 */
    uint64_t mapped_unix_ns; /* when the region was mapped, or 0 where that is not known */
};

/* Returns a descriptor of the very file that was mapped, with its status, or -1. */
int mapped_file_open(const struct code_region *region, const struct file_origin *origin,
                     struct stat *status);

/* Whether the process or its parent has a file mapped at just these addresses. */
bool mapped_file_is_still_mapped(const struct code_region *region,
                                 const struct file_origin *origin);

/* Whether another file may show the same device and inode in a mapping, as in two layers of an
 * overlay or two snapshots on btrfs. Only stat tells those apart. */
bool mapped_file_inode_is_ambiguous(int fd);

/* Whether the file's times may be an image's own, which the next image to be mounted can repeat,
 * along with its device and inode numbers. */
bool mapped_file_may_be_in_image(int fd, const struct stat *status);

/* The process's root folder, or -1 where it is the same as ours or out of reach. */
int mapped_file_open_foreign_root(const struct file_origin *origin);

/* A file that holds the vdso, which is the same in every 64-bit process; or -1. */
int mapped_file_open_vdso(void);
