/* When a recording was made and whose it is, for judging today's files against it.
 *
 * Only with `perf record -k` does a file tie its clock to the calendar. Otherwise there are two
 * bounds, and the earlier one is taken: its last record came before the file's last write, and its
 * clock counts from this boot or from an earlier one. */
#pragma once

#include <sys/stat.h>

#include "recording/survey.h"

struct recording_origin {
    uid_t owner;
    bool is_dated;
    bool may_be_of_this_boot;
    bool is_of_this_boot; /* the two bounds agree */
    uint64_t unix_offset_ns;
    uint64_t first_ns;
};

/* `input_fd` is what the user gave, which may be a pipe. */
struct recording_origin recording_origin_find(int input_fd, const struct perf_file *file,
                                              const struct survey *survey);

/* The Unix time of one of its times, or 0 where that is not known. Time 0 is its start. */
uint64_t recording_origin_unix_ns(const struct recording_origin *origin, uint64_t time_ns);

/* Opens a path that the recording names, if that is a regular file in an ordinary file system.
 * Returns -1 otherwise. */
int recording_origin_open(const char *path, struct stat *status);

/* Whether the recording's owner could read the open file without us. */
bool recording_origin_may_see(const struct recording_origin *origin, int fd);

/* Whether the open file has the device, inode number and generation that a mapping had. */
bool recording_origin_has_inode(int fd, const struct inode_id *inode);

/* When the open file was created, in Unix time; or 0 where its file system does not say. */
uint64_t file_birth_ns(int fd);
