#include "cli/outputs.h"

#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/signals.h"

void outputs_add(struct outputs *outputs, const struct format *format, const char *path)
{
    VEC_PUSH(&outputs->list, (struct output){.format = format, .path = path});
}

void outputs_add_default(struct outputs *outputs)
{
    if (!outputs->list.len)
        outputs_add(outputs, format_by_name("pprof"), "cbpfprof.pb.gz");
}

static struct error *set_format(void *settings, const struct flag *flag, const char *value)
{
    outputs_add(settings, format_by_name(flag->name), value);
    return NULL;
}

static struct error *set_by_extension(void *settings, const struct flag *flag, const char *value)
{
    const struct format *format = format_by_extension(value);
    AUTO_FREE char *known = NULL;

    (void)flag;
    if (format) {
        outputs_add(settings, format, value);
        return NULL;
    }
    for (size_t i = 0; i < format_count; i++) {
        AUTO_FREE char *before = known;

        known = xasprintf("%s%s%s (--%s)", i ? before : "", i ? ", " : "", formats[i].extensions[0],
                          formats[i].name);
    }
    return error_new("the name gives no format; use one of these endings or flags: %s", known);
}

static bool derive_format_flag(size_t index, struct flag *out)
{
    if (index >= format_count)
        return false;
    *out = (struct flag){formats[index].name, 0, "PATH", formats[index].help, set_format};
    return true;
}

static struct format_options *options_of(void *settings)
{
    return &((struct outputs *)settings)->options;
}

static struct error *set_sample_type(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    options_of(settings)->sample_type = value;
    return NULL;
}

static struct error *set_title(void *settings, const struct flag *flag, const char *value)
{
    (void)flag;
    options_of(settings)->title = value;
    return NULL;
}

static struct error *set_min_width(void *settings, const struct flag *flag, const char *value)
{
    char *end;
    double pixels = strtod(value, &end);

    (void)flag;
    if (end == value || (*end && strcmp(end, "px") != 0) || !isfinite(pixels) || pixels < 0)
        return error_new("give a number of pixels, such as 0.5, or 0 to keep every frame");
    options_of(settings)->min_width_pixels = pixels;
    options_of(settings)->has_min_width = true;
    return NULL;
}

static struct error *set_icicle(void *settings, const struct flag *flag, const char *value)
{
    (void)flag, (void)value;
    options_of(settings)->is_icicle = true;
    return NULL;
}

static struct error *set_reverse(void *settings, const struct flag *flag, const char *value)
{
    (void)flag, (void)value;
    options_of(settings)->is_reversed = true;
    return NULL;
}

static const struct flag flags[] = {
    {"sample-type", 0, "NAME", "the value to show, such as cpu or alloc_space", set_sample_type},
    {"title", 0, "TEXT", "the flame graph's title", set_title},
    {"min-width", 0, "PIXELS", "leave narrower frames out of the SVG (0.1)", set_min_width},
    {"icicle", 0, NULL, "draw the flame graph with its root at the top", set_icicle},
    {"reverse", 0, NULL, "merge the flame graph's stacks from their leaves", set_reverse},
    {"output", 'o', "PATH", "write the format that PATH's extension names", set_by_extension},
};

const struct flag_group output_flags = {"Output (several at once; - is stdout)", flags,
                                        ARRAY_LEN(flags), derive_format_flag};

static bool stat_path(const char *path, struct stat *out)
{
    return !(strcmp(path, OUTPUT_STDOUT) ? stat(path, out) : fstat(STDOUT_FILENO, out));
}

static bool is_same_inode(const char *a, const char *b)
{
    struct stat of_a;
    struct stat of_b;

    return stat_path(a, &of_a) && stat_path(b, &of_b) && of_a.st_dev == of_b.st_dev &&
           of_a.st_ino == of_b.st_ino;
}

static bool is_same_destination(const char *a, const char *b)
{
    AUTO_FREE char *a_copy = xstrdup(a);
    AUTO_FREE char *b_copy = xstrdup(b);
    const char *a_slash = strrchr(a, '/');
    const char *b_slash = strrchr(b, '/');

    if (is_same_inode(a, "/dev/null"))
        return !strcmp(a, OUTPUT_STDOUT) && !strcmp(b, OUTPUT_STDOUT);
    if (!strcmp(a, b) || is_same_inode(a, b))
        return true;
    return !strcmp(a_slash ? a_slash + 1 : a, b_slash ? b_slash + 1 : b) &&
           is_same_inode(dirname(a_copy), dirname(b_copy));
}

bool path_is_stdout(const char *path)
{
    return is_same_inode(path, OUTPUT_STDOUT) &&
           (!strcmp(path, OUTPUT_STDOUT) || !is_same_inode(path, "/dev/null"));
}

bool path_is_stream(const char *path)
{
    struct stat status;

    return path_is_stdout(path) ||
           (stat_path(path, &status) && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode));
}

bool outputs_use_stdout(const struct outputs *outputs)
{
    VEC_FOR_EACH(output, &outputs->list) {
        if (path_is_stdout(output->path))
            return true;
    }
    return false;
}

static struct error *check_period_usage(const struct output *output)
{
    const char *field = strchr(output->path, '%');
    AUTO_FREE char *copy = xstrdup(output->path);

    if (output->format->is_binary && path_is_stdout(output->path))
        return error_new("--interval cannot join several %s profiles on stdout: give a path",
                         output->format->name);
    if (field && strchr(field, '/') && access(dirname(copy), F_OK))
        return error_new("%s: time fields work in the file's name, not in its folder's",
                         output->path);
    return NULL;
}

struct error *outputs_check_usage(const struct outputs *outputs, const char *other_path)
{
    VEC_FOR_EACH(output, &outputs->list) {
        bool is_shared = other_path && is_same_destination(output->path, other_path);

        for (const struct output *earlier = outputs->list.items; earlier < output; earlier++)
            is_shared |= is_same_destination(output->path, earlier->path);
        if (is_shared)
            return error_new("two outputs go to %s: give each its own path",
                             strcmp(output->path, OUTPUT_STDOUT) ? output->path : "stdout");
        if (outputs->per_period)
            TRY(check_period_usage(output));
    }
    return NULL;
}

static char *next_path(const struct outputs *outputs, const char *path, struct period_namer *namer,
                       time_t start)
{
    struct stat status;

    /* A folder keeps its name, so that the check refuses it. */
    if (!outputs->per_period || path_is_stream(path) ||
        (stat_path(path, &status) && S_ISDIR(status.st_mode)))
        return xstrdup(path);
    return period_path_next(namer, path, start);
}

struct error *outputs_check_paths(const struct outputs *outputs)
{
    VEC_FOR_EACH(output, &outputs->list) {
        AUTO(period_namer_free) struct period_namer namer = {0};
        AUTO_FREE char *path = next_path(outputs, output->path, &namer, time(NULL));

        TRY(format_check_path(output->format, path));
    }
    return NULL;
}

static struct error *write_one(const struct outputs *outputs, struct output *output,
                               const struct profile *profile)
{
    time_t start = (time_t)(profile->time_ns / (int64_t)NS_PER_SECOND);
    AUTO_FREE char *path = next_path(outputs, output->path, &output->namer, start);

    TRY(format_write_file(output->format, profile, &outputs->options, path));
    free(output->written_path);
    output->written_path = TAKE(path);
    output->written_count++;
    return NULL;
}

static bool write_each(struct outputs *outputs, bool streams, const struct profile *profile,
                       struct console *console)
{
    bool all_written = true;

    VEC_FOR_EACH(output, &outputs->list) {
        if (path_is_stream(output->path) != streams)
            continue;

        struct error *error = write_one(outputs, output, profile);

        if (error) {
            console_fail(console, 0, error);
            all_written = false;
        }
    }
    return all_written;
}

bool outputs_write(struct outputs *outputs, const struct profile *profile, struct console *console)
{
    /* Files come first: a stream's reader may never read. */
    bool all_written = write_each(outputs, false, profile, console);

    console_clear_progress(console);
    signals_begin_blocking_write();
    all_written &= write_each(outputs, true, profile, console);
    signals_end_blocking_write();
    return all_written;
}

void outputs_free(struct outputs *outputs)
{
    VEC_FOR_EACH(output, &outputs->list) {
        free(output->written_path);
        period_namer_free(&output->namer);
    }
    VEC_FREE(&outputs->list);
}
