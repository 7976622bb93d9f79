/* Keeps what a worker has told of each Go file: where its heap profile is, and what its frames
 * are. It runs one job at a time. */
#pragma once

#include "base/intern.h"
#include "base/u64_list.h"
#include "elf/go_heap_layout.h"
#include "process/object_file.h"
#include "symbolize/go_heap_job.h"

struct event_base;
struct go_files;

enum go_file_state {
    GO_FILE_UNKNOWN, /* not yet inspected, or its job was cut short */
    GO_FILE_OTHER,   /* it is not Go's */
    GO_FILE_REFUSED,
    GO_FILE_READY,
};

struct go_file {
    enum go_file_state state;
    char *failure; /* of its last job, or NULL */
    struct go_heap_layout layout;
    uint32_t reported; /* the caller's own */

    /* Private. */
    uint32_t users;
    struct intern addresses; /* numbered as `frames` is */
    VEC(struct go_frame) frames;
};

/* `on_done` runs from the loop at the end of each job. */
struct go_files *go_files_new(struct event_base *loop, void (*on_done)(void *context),
                              void *context);
void go_files_free(struct go_files *files);

struct go_file *go_files_hold(struct go_files *files, const struct object_file *object);
void go_file_release(struct go_file *file);

/* These two return whether they have started a job. The caller holds both files until it ends. */
bool go_files_inspect(struct go_files *files, struct go_file *file,
                      const struct object_file *object);
bool go_files_learn_frames(struct go_files *files, struct go_file *file,
                           const struct object_file *object, const struct u64_list *addresses);

/* Forgets the file's frames if those of all files are too many. Not while it has a job. */
void go_files_trim(const struct go_files *files, struct go_file *file);

/* For an address of the last call of go_files_learn_frames, unless that failed. */
struct go_frame go_file_frame(const struct go_file *file, uint64_t address);
