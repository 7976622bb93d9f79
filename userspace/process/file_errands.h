/* All that the loop wants from other processes' files, as errands for a helper. */
#pragma once

#include "helper/helpers.h"
#include "helper/parcel.h"
#include "process/file_stamp.h"
#include "process/mapped_file.h"
#include "process/proc.h"

/* The input of an errand about a region. */
struct region_request {
    struct code_region region;
    struct file_origin origin;
};

/* For struct errand_subjects. */
uint64_t file_errand_group(const struct code_region *region);

struct bytes region_request_new(const struct code_region *region, const struct file_origin *origin);
struct region_request region_request_of(const struct errand_message *message);

/* A mapped file, as a helper found it. The loop can close each descriptor without waiting. */
struct opened_file {
    int fd;        /* good only for statx where there is a parcel; -1 where nothing was found */
    int parcel_fd; /* -1 on a local file system */
    int root_fd;   /* the process's root, or -1 where that is ours */
    enum file_system_kind kind;
    struct file_stamp stamp;
    uint64_t inode_number;
    uint64_t mount_id;
    uint64_t read_unix_ns;
    uint64_t seen_mapped_ns; /* when the region was still there, after the reading; or 0 */
    bool inode_is_ambiguous;
    bool may_be_in_image;
    bool is_on_our_root;     /* so holding it keeps nobody from unmounting */
    bool is_on_needed_mount; /* ours, or that of the process's root or program */
};

#define AUTO_OPENED AUTO(opened_file_close)

void opened_file_close(struct opened_file *file);

/* Begins the search for a region's file. `done` and `context` are those of the errand. */
enum errand_outcome file_errand_open(struct helpers *helpers, const struct code_region *region,
                                     const struct file_origin *origin,
                                     void (*done)(void *context, struct errand_message *reply),
                                     void *context, struct errand_message *reply);

/* Takes the descriptors of that errand's reply, which may be NULL or empty. */
struct opened_file opened_file_from_reply(struct errand_message *reply);

/* The rest fail where they would be late. `contents_fd` may be a parcel. */

/* A file in memory with the bytes that `stamp` stands for, or -1. */
int file_errand_copy(struct helpers *helpers, int contents_fd, const struct file_stamp *stamp);

/* As file_stamp_renew, with its result in `*is_same`. */
bool file_errand_renew(struct helpers *helpers, int contents_fd, struct file_stamp *stamp,
                       bool *is_same);

/* As mapped_file_is_still_mapped. */
bool file_errand_is_still_mapped(struct helpers *helpers, const struct code_region *region,
                                 const struct file_origin *origin);

/* As proc_maps_read, with its result in `*was_read`. Reading takes the process's lock on its
 * mappings, which one of its threads may hold while it waits for a file. */
bool file_errand_read_maps(struct helpers *helpers, uint32_t pid, struct proc_maps *maps,
                           bool *was_read);
