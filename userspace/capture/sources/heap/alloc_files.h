/* The files that a target maps, and the places in them where allocators are to be probed. A worker
 * reads each file once. */
#pragma once

#include "base/notice.h"
#include "base/u64_map.h"
#include "process/file_errands.h"
#include "symbolize/alloc/alloc_job.h"

struct event_base;

struct alloc_file {
    char *path;
    uint32_t flags; /* alloc_file_flag */
    VEC(struct placed_point) points;
    struct opened_file opened; /* stays open where there are points */
    struct alloc_file *same;   /* an earlier one that turned out to be this file, or NULL */

    /* For the user of the list. */
    bool is_checked;
    bool is_wanted;
    bool is_probed;

    struct alloc_files *owner;
};

/* Set the first three, and zero the rest. */
struct alloc_files {
    const struct notice_sink *notices;
    struct event_base *loop;
    struct helpers *helpers; /* NULL where waiting does no harm */

    VEC(struct alloc_file *) all;
    size_t unread_count;

    struct u64_map by_inode;
    struct worker *worker;
    bool has_warned_of_limit;
};

/* These two begin to read a file that is new. The result belongs to `files`, and is complete once
 * `unread_count` is 0. It is NULL where there is no file that can be opened. */
struct alloc_file *alloc_files_add_region(struct alloc_files *files, uint32_t pid,
                                          const struct code_region *region);
struct alloc_file *alloc_files_add_command(struct alloc_files *files, const char *name);

/* Runs the loop until all are read, and then lets go of it, so that another may take its place. */
void alloc_files_await(struct alloc_files *files);

void alloc_files_free(struct alloc_files *files);
