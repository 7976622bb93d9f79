/* The segment files of a store. A name tells a segment's order and the times that it can hold. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/vec.h"

#define SEGMENT_MODE 0640

struct segment_file {
    uint64_t sequence;
    int64_t from_unix_s;
    int64_t to_unix_s;
    uint64_t bytes;
    int64_t written_s; /* for the writer: the uptime at its last write; see store/ages.h */
};

struct segment_files {
    struct segment_file *items;
    size_t len;
    size_t capacity;
}; /* the VEC_ macros work on it */

struct segment_name {
    char text[80];
};

struct segment_name segment_file_name(const struct segment_file *file);

/* Replaces what `out` holds, in the order of writing. Other files are passed over. */
MUST_USE struct error *segment_files_list(int folder_fd, struct segment_files *out);

/* So that readers can tell a write in progress from a torn one. It lasts until `fd` is closed. */
void segment_mark_open(int fd);
bool segment_is_open(int fd);
