/* Follows a file in which a runtime describes its code, as it grows or is written anew. Each format
 * is a table of operations. The file is hostile, so it is read in slices and within limits. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/bytes.h"
#include "base/notice.h"
#include "runtime/jit/code_index.h"
#include "runtime/jit/jit_name.h"

#define CODE_NAME_MAX_BYTES (8 * KIB)
#define CODE_FILE_MAX_BODIES (256 * KIB)

struct helpers;
struct recording;

/* What all files share. */
struct code_files {
    const struct recording *recording; /* NULL where the processes run now */
    struct helpers *helpers;
    struct notice_sink notices;
    size_t body_count;
    size_t warning_count;
    uint64_t
        late_reads; /* they gave nothing because a helper was late, not because the file ends */
};

struct code_file;

struct code_format {
    /* Indexes the whole records in `bytes`, which lie at `position`. Returns how far to move on. */
    uint64_t (*scan)(struct code_file *file, struct span bytes);
    bool (*describe)(const struct code_file *file, const struct code_body *body, uint64_t address,
                     struct jit_name *out);
    bool can_start_anywhere;
    bool has_name_digests;
};

extern const struct code_format perf_map_format;
extern const struct code_format jitdump_format;

/* What is forgotten when the file is written anew. */
struct code_reading {
    struct code_index index;
    uint64_t position;
    uint64_t fingerprint;   /* of some bytes before `position` */
    uint64_t caught_up_ns;  /* what is still unread was written after this */
    uint64_t written_by_ns; /* what is being read was written before this */
    uint64_t last_write_ns; /* samples before this have all the names that they will get */
    bool has_times;         /* otherwise a body is born between the first two */
    bool lacks_fingerprint; /* a helper was late with it */
    bool is_refused;
    bool is_inside_line;
    bool is_from_v8;
    uint32_t lines_record; /* for the next load at `lines_address` */
    uint64_t lines_address;
};

struct code_file {
    /* Set by the owner. */
    const struct code_format *format;
    struct code_files *shared;
    char *label;             /* owned; for notices */
    int fd;                  /* owned, or -1 */
    bool is_remote;          /* `fd` is a parcel */
    uint32_t reader_pid;     /* on whose behalf it is read */
    int64_t clock_offset_ns; /* its writer's monotonic clock less the kernel's */
    bool has_other_clock;    /* the samples' times are not CLOCK_MONOTONIC */

    struct code_reading reading;
    struct code_index previous; /* what it held before it was last written anew */
    uint64_t previous_since_ns; /* before this it held yet something else; or 0 */
    uint64_t rewritten_ns;
    struct stat status; /* at the last poll */
    uint64_t polled_ns;
    uint32_t rewrites;
    bool is_behind; /* more is there to read */
    bool is_late;   /* a helper was, at the last poll, so there may be more */
    bool has_warned;
};

/* Reads a slice of what is new. Returns whether there was anything. */
bool code_file_poll(struct code_file *file, uint64_t now_ns);

/* Takes what the file holds now for another process's: only later writes count. Returns false
 * where the file cannot be looked at now. */
bool code_file_skip(struct code_file *file);

const struct code_body *code_file_find(const struct code_file *file, uint64_t address,
                                       uint64_t time_ns);

/* Whether other code than `body` may have lain at `address` at some time from `since_ns` on. */
bool code_file_is_ambiguous(const struct code_file *file, const struct code_body *body,
                            uint64_t address, uint64_t since_ns);

/* Only a file's first warning is shown. */
void code_file_warn(struct code_file *file, const char *problem);

void code_file_free(struct code_file *file);

/* For formats. */
#define CODE_RECORD_NONE UINT32_MAX /* of a body that marks a range as vacated */
void code_file_add(struct code_file *file, struct code_body body); /* sets `born_by_ns` */
struct span code_file_read(const struct code_file *file, uint64_t offset, void *buffer, size_t len);
void code_file_refuse(struct code_file *file, const char *problem);
