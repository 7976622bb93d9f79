/* The table of formats. A new format is a new file and a new row. */
#pragma once

#include "base/bytes.h"
#include "format/options.h"
#include "io/output_file.h"
#include "profile/profile.h"

#define FORMAT_MAX_EXTENSIONS 4

/* How a format tells apart functions that share a name. */
enum format_names {
    FORMAT_NAMES_AS_THEY_ARE,  /* it holds each function's file and binary, for its reader */
    FORMAT_NAMES_APART,        /* see profile/namesakes.h */
    FORMAT_NAMES_APART_BY_COMM /* likewise, but each stack starts with its process's name */
};

struct format {
    const char *name; /* its flag, without the dashes */
    const char *help;
    const char *extensions[FORMAT_MAX_EXTENSIONS + 1]; /* with the dot; NULL ends the list */
    bool is_binary;
    enum format_names names;
    bool needs_one_rate; /* some of its readers count the samples and ignore their weights */
    bool keeps_timeline;
    bool has_all_types; /* otherwise it holds the one that `sample_type` names */
    bool can_compare;   /* it writes a difference, given `base` in its options */
    struct error *(*write)(const struct profile *profile, const struct format_options *options,
                           struct output_file *file);

    /* Both NULL where it cannot be read. `content` is unpacked, and `profile` is new. */
    bool (*recognizes)(struct span content);
    struct error *(*read)(struct span content, struct profile *profile);
};

extern const struct format formats[];
extern const size_t format_count;

/* These two return NULL where there is no such format. */
const struct format *format_by_name(const char *name);
const struct format *format_by_extension(const char *path);

/* As output_file_check, and refuses a binary format on a terminal. */
MUST_USE struct error *format_check_path(const struct format *format, const char *path);

/* `options` may be NULL in these two. */
MUST_USE struct error *format_write_file(const struct format *format, const struct profile *profile,
                                         const struct format_options *options, const char *path);

/* Appends to `out`. */
MUST_USE struct error *format_write_bytes(const struct format *format,
                                          const struct profile *profile,
                                          const struct format_options *options, struct bytes *out);
