#include "cli/outputs.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/run/signals.h"

void outputs_add(struct outputs *outputs, const struct format *format, const char *path)
{
    VEC_PUSH(&outputs->list, (struct output){.format = format, .path = path});
}

void outputs_add_default(struct outputs *outputs)
{
    if (!outputs->list.len)
        outputs_add(outputs, format_by_name("pprof"), "cbpfprof.pb.gz");
}

static bool stat_path(const char *path, struct stat *out)
{
    return !(strcmp(path, OUTPUT_STDOUT) ? stat(path, out) : fstat(STDOUT_FILENO, out));
}

void outputs_follow_inputs(struct outputs *outputs, const char *const *paths, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct stat status;
        int failure =
            strcmp(paths[i], "-") ? stat(paths[i], &status) : fstat(STDIN_FILENO, &status);

        if (!failure && S_ISREG(status.st_mode) && !(status.st_mode & S_IROTH))
            outputs->options.is_private = true;
    }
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

bool outputs_keep_timeline(const struct outputs *outputs)
{
    VEC_FOR_EACH(output, &outputs->list) {
        if (output->format->keeps_timeline)
            return true;
    }
    return false;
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

bool outputs_write_and_tell(struct outputs *outputs, const struct profile *profile,
                            struct console *console)
{
    bool all_written = outputs_write(outputs, profile, console);

    VEC_FOR_EACH(output, &outputs->list) {
        if (output->written_path && !path_is_stream(output->written_path))
            console_tell(console, "Wrote %s", output->written_path);
    }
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
