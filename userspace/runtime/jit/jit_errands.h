/* Finds and reads a process's perf map and jitdump through a helper. A file on a local file system
 * is read directly, since its writer has just put it into the page cache. Each call fails where the
 * helper would be late. */
#pragma once

#include "process/identity.h"
#include "process/mapped_file.h"
#include "runtime/jit/code_file.h"

struct jit_identity {
    struct process_identity identity;
    bool is_alive; /* otherwise `identity` is unset, and the folder is our own /tmp */
    bool tmp_is_local;
    int tmp_fd; /* O_PATH, or -1 */
};

bool jit_errand_identify(struct helpers *helpers, uint32_t pid, struct jit_identity *out);

/* As process_identity_read. */
bool jit_errand_read_identity(struct helpers *helpers, uint32_t pid, struct process_identity *out);

struct found_code_file {
    struct stat status; /* of the name itself, where that is no regular file */
    int fd;             /* a parcel with `is_remote`; or -1, with `errnum` */
    int errnum;
    bool is_remote;
    int64_t clock_offset_ns; /* of a jitdump's writer */
};

/* Returns false also where there is no such name, or it still has `known_inode`. */
bool jit_errand_find_map(struct helpers *helpers, const struct jit_identity *where,
                         const char *name, ino_t known_inode, struct found_code_file *out);

bool jit_errand_find_dump(struct helpers *helpers, const struct code_region *region,
                          const struct file_origin *origin, struct found_code_file *out);

bool jit_errand_stat(const struct code_file *file, struct stat *out);

/* Returns how many bytes it got, and counts a failure in `late_reads`. */
size_t jit_errand_read(const struct code_file *file, uint64_t offset, void *buffer, size_t len);
