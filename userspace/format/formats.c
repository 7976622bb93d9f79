#include "format/formats.h"

#include <string.h>
#include <strings.h>

#include "format/html.h"
#include "format/otlp/otlp.h"
#include "format/pprof/pprof.h"
#include "format/pprof/pprof_reader.h"
#include "format/svg/svg.h"
#include "format/text/folded.h"
#include "format/text/folded_reader.h"
#include "format/text/llvm_profile.h"
#include "format/text/perf_script.h"
#include "format/text/perf_script_reader.h"
#include "format/text/speedscope.h"
#include "profile/even_rate.h"
#include "profile/levels.h"
#include "profile/namesakes.h"
#include "profile/values.h"

const struct format formats[] = {
    {
        .name = "pprof",
        .help = "gzipped pprof, for go tool pprof",
        .extensions = {".pb.gz", ".pprof", ".pb", ".prof"},
        .is_binary = true,
        .has_all_types = true,
        .can_compare = true,
        .keeps_timeline = true,
        .write = pprof_write,
        .recognizes = pprof_recognizes,
        .read = pprof_read,
    },
    {
        .name = "folded",
        .help = "folded stacks, for flame graph tools",
        .extensions = {".folded", ".collapsed", ".txt"},
        .names = FORMAT_NAMES_APART_BY_COMM,
        .can_compare = true,
        .write = folded_write,
        .recognizes = folded_recognizes,
        .read = folded_read,
    },
    {
        .name = "otlp",
        .help = "OpenTelemetry profiles, as an OTLP request",
        .extensions = {".otlp"},
        .is_binary = true,
        .has_all_types = true,
        .write = otlp_write,
    },
    {
        .name = "svg",
        .help = "a flame graph, as one interactive SVG file",
        .extensions = {".svg"},
        .names = FORMAT_NAMES_APART_BY_COMM,
        .can_compare = true,
        .write = svg_write,
    },
    {
        .name = "html",
        .help = "the viewer, as one page that works offline",
        .extensions = {".html", ".htm"},
        .names = FORMAT_NAMES_APART,
        .has_all_types = true,
        .can_compare = true,
        .keeps_timeline = true,
        .write = html_write,
    },
    {
        .name = "speedscope",
        .help = "JSON for speedscope",
        .extensions = {".speedscope.json", ".json"},
        .names = FORMAT_NAMES_APART,
        .keeps_timeline = true,
        .write = speedscope_write,
    },
    {
        .name = "perf-script",
        .help = "perf script text, for Firefox Profiler and FlameScope",
        .extensions = {".linux-perf.txt", ".perf"},
        .needs_one_rate = true,
        .names = FORMAT_NAMES_APART_BY_COMM,
        .keeps_timeline = true,
        .write = perf_script_write,
        .recognizes = perf_script_recognizes,
        .read = perf_script_read,
    },
    {
        .name = "llvm-prof",
        .help = "a sample profile for clang -fprofile-sample-use",
        .extensions = {".llvm-prof", ".afdo"},
        .names = FORMAT_NAMES_APART,
        .write = llvm_profile_write,
    },
};

const size_t format_count = ARRAY_LEN(formats);

const struct format *format_by_name(const char *name)
{
    for (size_t i = 0; i < format_count; i++) {
        if (!strcmp(formats[i].name, name))
            return &formats[i];
    }
    return NULL;
}

const struct format *format_by_extension(const char *path)
{
    size_t path_len = strlen(path), longest = 0;
    const struct format *found = NULL;

    for (size_t i = 0; i < format_count; i++) {
        for (const char *const *extension = formats[i].extensions; *extension; extension++) {
            size_t len = strlen(*extension);

            if (len > longest && len <= path_len &&
                !strcasecmp(path + path_len - len, *extension)) {
                found = &formats[i];
                longest = len;
            }
        }
    }
    return found;
}

static struct error *check_terminal(const struct format *format, const char *path)
{
    if (format->is_binary && output_file_is_terminal(path))
        return error_new("%s is binary and its output is a terminal: name a file, or redirect it",
                         format->name);
    return NULL;
}

struct error *format_check_path(const struct format *format, const char *path)
{
    TRY(output_file_check(path));
    return check_terminal(format, path);
}

static struct error *write_prepared(const struct format *format, const struct profile *profile,
                                    const struct format_options *given, struct output_file *file)
{
    struct format_options options = given ? *given : (struct format_options){0};
    bool starts_with_comm = format->names == FORMAT_NAMES_APART_BY_COMM && !options.is_reversed;
    AUTO_EVEN_RATE struct profile *even =
        format->needs_one_rate && !options.sample_type ? even_rate_new(profile) : NULL;
    AUTO_NAMESAKES struct namesakes renamed = {0};

    if (!format->has_all_types && profile_has_levels(profile)) {
        size_t value;

        TRY(profile_value_index(profile, options.sample_type, &value));
        TRY(levels_check_read(profile, value));
    }
    profile = even ?: profile;
    if (format->names == FORMAT_NAMES_AS_THEY_ARE)
        return format->write(profile, &options, file);
    namesakes_find(&profile, 1, options.base, starts_with_comm ? NAMESAKES_SHOW_PROCESS : 0,
                   &renamed);
    if (options.base)
        options.base = renamed.profiles.items[1];
    return format->write(renamed.profiles.items[0], &options, file);
}

struct error *format_write_file(const struct format *format, const struct profile *profile,
                                const struct format_options *options, const char *path)
{
    AUTO_OUTPUT_FILE struct output_file *file = NULL;

    TRY(check_terminal(format, path));
    TRY(output_file_open(path, options && options->is_private, &file));
    TRY(write_prepared(format, profile, options, file));
    return output_file_commit(file);
}

struct error *format_write_bytes(const struct format *format, const struct profile *profile,
                                 const struct format_options *options, struct bytes *out)
{
    AUTO_OUTPUT_FILE struct output_file *file = output_file_in_memory(out);

    return write_prepared(format, profile, options, file);
}
