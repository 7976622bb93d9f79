/* Where profiles go: the output flags, their checks, and the writing. */
#pragma once

#include "cli/console.h"
#include "cli/flags/flags.h"
#include "format/formats.h"
#include "io/period_path.h"

struct output {
    const struct format *format;
    const char *path;
    char *written_path; /* of the latest profile that was written, or NULL */
    size_t written_count;
    struct period_namer namer;
};

struct outputs {
    VEC(struct output) list;
    struct format_options options;
    bool per_period; /* each profile gets a file of its own, named by period_path_next */
};

extern const struct flag_group output_flags; /* fills a struct outputs */

void outputs_add(struct outputs *outputs, const struct format *format, const char *path);

/* Adds cbpfprof.pb.gz where no output was asked for. */
void outputs_add_default(struct outputs *outputs);

/* Makes new files private if one of the profiles that they are made from is. */
void outputs_follow_inputs(struct outputs *outputs, const char *const *paths, size_t count);

/* Finds wrong usage, such as two outputs with one path. `other_path` is a further file that the
 * command writes, or NULL. */
MUST_USE struct error *outputs_check_usage(const struct outputs *outputs, const char *other_path);

/* Finds paths that cannot be written. */
MUST_USE struct error *outputs_check_paths(const struct outputs *outputs);

bool outputs_use_stdout(const struct outputs *outputs);
bool outputs_keep_timeline(const struct outputs *outputs);

/* Tries every output, reports each failure, and returns whether all were written. */
bool outputs_write(struct outputs *outputs, const struct profile *profile, struct console *console);

/* The same, and names each file that was written. */
bool outputs_write_and_tell(struct outputs *outputs, const struct profile *profile,
                            struct console *console);

void outputs_free(struct outputs *outputs);

bool path_is_stdout(const char *path);

/* Stdout, a pipe or a device: written in place, and able to block. */
bool path_is_stream(const char *path);
