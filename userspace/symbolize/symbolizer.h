/* Names a profile's locations, a file at a time, without holding up the event loop.
 *
 * Files are parsed in a worker process. Only their answers come back, and stay in a bounded cache.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/bytes.h"
#include "base/notice.h"
#include "debuginfo/debug_search.h"
#include "process/file_stamp.h"
#include "profile/profile.h"
#include "worker/wire.h"

struct event_base;
struct helpers;
struct symbolizer;

struct symbolizer_config {
    struct debug_search debug; /* borrowed */
    struct notice_sink notices;
    struct helpers *helpers;   /* they search for debug files; NULL where waiting does no harm */
    bool is_continuous;        /* small requests will come for ever */
    bool skips_dwarf;          /* no lines or inlined calls, but for Go code */
    const char *kallsyms_path; /* NULL for /proc/kallsyms; borrowed */
    const char *modules_path;  /* NULL for /proc/modules; borrowed */
};

enum symbol_source_kind {
    SYMBOL_SOURCE_ELF,
    SYMBOL_SOURCE_KERNEL, /* the running kernel, its modules and its BPF programs */
};

struct symbol_source {
    enum symbol_source_kind kind;
    uint64_t file_id; /* stands for these bytes for ever; the key of the cache */
    int fd;           /* -1 where the file could not be opened */
    const char *path; /* as its process sees it; for messages and unnamed frames */

    /* Unless zeroed: what `fd` must hold while it is read. */
    struct file_stamp stamp;

    /* The root of the file's process, where that is not ours. `path` is a path in there. */
    bool has_root;
    int root_fd;

    /* Or NULL. With it, `fd` may be -1 or another build: a debug file or debuginfod then serves. */
    const char *build_id;

    /* Or NULL. Set before `done`, to whether there was a file to read. Where there was none for a
     * `build_id`, as is always so for the kernel, the locations and mappings are left as they are.
     */
    bool *found;
};

struct symbolizer *symbolizer_new(struct event_base *loop, const struct symbolizer_config *config);

/* Drops requests that are still open, without calling their `done`. */
void symbolizer_free(struct symbolizer *symbolizer);

/* Gives lines to each of `locations`, all in mappings of `source`, and fills in the build ID and
 * the has_ flags of those mappings. It cannot fail: a location with no symbol, or in a file that
 * cannot be read, is named `libz.so.1+0x3a40`.
 *
 * `done` runs once, from the loop, never from inside this call. `profile` must live until then,
 * and may grow meanwhile. `source`, its descriptor and `locations` are copied. */
void symbolizer_name(struct symbolizer *symbolizer, const struct symbol_source *source,
                     struct profile *profile, const uint32_t *locations, size_t count,
                     void (*done)(void *context), void *context);

/* Starts to download the debug file of `source`, so that it is there when names are asked for.
 * Does nothing without debuginfod. */
void symbolizer_prefetch(struct symbolizer *symbolizer, const struct symbol_source *source);

typedef struct error *worker_job_function(const int *fds, struct span input, struct bytes *reply);

/* The jobs of a layer above this one. */
struct runtime_jobs {
    worker_job_function *inspect; /* WORKER_JOB_RUNTIME */
    worker_job_function *pdb;
};

/* The program runs this in place of a command when its first argument is WORKER_ARG. `upper` may be
 * NULL. Returns the exit status. */
int symbolizer_worker_main(int argc, char **argv, const struct runtime_jobs *upper);

/* Frees the answers about a file that will not be asked about again. */
void symbolizer_forget(struct symbolizer *symbolizer, uint64_t file_id);
