/* Output files that appear whole or not at all.
 *
 * A regular file is written under no name and takes its place on commit, so a failure leaves an
 * older file as it was. A symlink stays, and the file behind it is replaced. "-" is stdout.
 * Devices, FIFOs and links to open descriptors (/dev/stdout, /dev/fd/3) are written in place. Under
 * sudo, a file belongs to the calling user. A file that is replaced passes on who may read it,
 * unless it was another user's. Every error names the path. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "base/error.h"

#define OUTPUT_STDOUT "-"

struct output_file;

/* Aborts a file that is still open at the end of the scope. */
#define AUTO_OUTPUT_FILE AUTO(output_file_release)

/* Says why `path` could not be written. Changes nothing, and never blocks. */
MUST_USE struct error *output_file_check(const char *path);

/* A new file is its owner's alone if it `is_private`, and else follows the umask. For a FIFO, waits
 * for a reader. */
MUST_USE struct error *output_file_open(const char *path, bool is_private,
                                        struct output_file **out);

/* A file that appends to `out` at once, and needs no commit. */
struct output_file *output_file_in_memory(struct bytes *out);

/* Buffered. A failure drops all later writes, and output_file_commit reports it. */
void output_file_write(struct output_file *file, const void *data, size_t len);

/* Whatever the result, the caller still has to release `file`. */
MUST_USE struct error *output_file_commit(struct output_file *file);

/* Frees `*file`, which may be NULL, and discards what was not committed. */
void output_file_release(struct output_file **file);

/* Open, write and commit in one, for a private file. */
MUST_USE struct error *output_file_save(const char *path, const void *data, size_t len);

bool output_file_is_terminal(const char *path);
