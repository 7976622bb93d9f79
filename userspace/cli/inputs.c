#include "cli/inputs.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "format/input.h"
#include "io/unpack.h"
#include "profile/levels.h"
#include "profile/probes.h"
#include "profile/readings.h"
#include "profile/sum.h"
#include "profile/values.h"
#include "recording/perf_data.h"

const char *input_name(const char *path)
{
    return strcmp(path, INPUT_STDIN) ? path : "stdin";
}

/* Reads enough to tell a recording, which is not taken into memory. */
static struct error *read_magic(int fd, struct bytes *out)
{
    VEC_RESERVE(out, PERF_DATA_MAGIC_BYTES);
    while (out->len < PERF_DATA_MAGIC_BYTES) {
        ssize_t got = read(fd, out->items + out->len, PERF_DATA_MAGIC_BYTES - out->len);

        if (got < 0 && errno != EINTR)
            return error_errno(errno, "cannot read");
        if (!got)
            break;
        out->len += got < 0 ? 0 : (size_t)got;
    }
    return NULL;
}

static struct error *read_rest(int fd, const struct stat *status, struct bytes *out)
{
    if (S_ISREG(status->st_mode) && (uint64_t)status->st_size > UNPACK_MAX_BYTES)
        return error_new("larger than the limit of %zu MiB", UNPACK_MAX_BYTES / MIB);
    if (S_ISREG(status->st_mode))
        VEC_RESERVE(out, (size_t)status->st_size + 4 * KIB);
    return fd_read_all(fd, UNPACK_MAX_BYTES, out);
}

/* With --kcore or --threads, perf.data is a folder that has the recording as `data`. */
static int open_input(const char *path)
{
    if (!strcmp(path, INPUT_STDIN))
        return fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);

    AUTO_FREE char *inner = xasprintf("%s/data", path);
    int fd = *path ? file_open_regular(AT_FDCWD, inner) : -1;

    return fd >= 0 ? fd : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
}

static struct error *read_file(const char *path, const struct input_options *options,
                               struct profile **out)
{
    AUTO_FD int fd = open_input(path);
    AUTO_BYTES struct bytes content = {0};
    struct stat status;

    if (fd < 0 || fstat(fd, &status))
        return error_errno(errno, "cannot open");
    if (isatty(fd))
        return error_new("it is a terminal: name a file, or pipe one in");
    TRY(read_magic(fd, &content));
    if (!perf_data_recognizes(bytes_span(&content))) {
        TRY(read_rest(fd, &status, &content));
        TRY(unpack_in_place(&content));
    }
    if (!perf_data_recognizes(bytes_span(&content)))
        return input_decode(&content, out);

    struct perf_data_input input = {fd, bytes_span(&content), options->notices, options->debug,
                                    options->needs_timeline};

    return perf_data_read(&input, out);
}

struct error *input_read(const char *path, const struct input_options *options,
                         struct profile **out)
{
    TRY_CONTEXT(read_file(path, options, out), "%s", input_name(path));
    if (*out && (*out)->caveat)
        notice(options->notices, NOTICE_WARNING, "%s: %s", input_name(path),
               profile_string(*out, (*out)->caveat));
    return NULL;
}

/* Heap files wait until all are read, since a later one may replace what an earlier one held. */
struct heap_files {
    VEC(struct named_profile) list;
};

static void heap_files_free(struct heap_files *files)
{
    VEC_FOR_EACH(file, &files->list)
        profile_free(file->profile);
    VEC_FREE(&files->list);
}

static struct error *add_input(struct profile_sum *sum, struct heap_files *heaps, const char *path,
                               const struct input_options *options)
{
    AUTO_PROFILE struct profile *profile = NULL;

    TRY(input_read(path, options, &profile));
    if (profile_has_levels(profile)) {
        VEC_PUSH(&heaps->list, {input_name(path), TAKE(profile)});
        return NULL;
    }
    if (!profile_sample_count(profile)) {
        if (sum->has_several_files)
            notice(options->notices, NOTICE_WARNING, "%s has no samples", input_name(path));
        return NULL;
    }
    return profile_sum_add(sum, input_name(path), profile);
}

static struct error *read_merged(const char *const *paths, size_t count,
                                 const struct input_options *options, struct profile **out)
{
    AUTO(profile_sum_free)
    struct profile_sum sum = {.merger = profile_merger_new(options->filter),
                              .has_several_files = count > 1};
    AUTO(heap_files_free) struct heap_files heaps = {0};
    struct input_options each = *options;

    each.needs_timeline |= count > 1; /* it gives the label `recording` */
    for (size_t i = 0; i < count; i++)
        TRY(add_input(&sum, &heaps, paths[i], &each));
    readings_keep_last(heaps.list.items, heaps.list.len, options->notices);
    VEC_FOR_EACH(file, &heaps.list)
        TRY(profile_sum_add(&sum, file->name, file->profile));
    profile_sum_take(&sum, options->notices, out);
    return NULL;
}

static void warn_of_overflow(const struct profile *profile, const struct notice_sink *notices)
{
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): error_errno() never gives NULL
    for (size_t i = 0; i < profile->sample_types.len; i++) {
        if (profile_value_magnitude(profile, i) == INT64_MAX)
            notice(notices, NOTICE_WARNING,
                   "the sum of %.100s reaches the limit of 2^63-1 and stops there, so totals "
                   "and shares are wrong",
                   profile_string(profile, profile->sample_types.items[i].type));
    }
}

struct error *inputs_read(const char *const *paths, size_t count,
                          const struct input_options *options, struct profile **out)
{
    AUTO_PROFILE struct profile *profile = NULL;

    if (count == 1 && !options->filter)
        TRY(input_read(paths[0], options, &profile));
    else
        TRY(read_merged(paths, count, options, &profile));
    if (!profile_sample_count(profile) &&
        !(options->takes_empty_heap && levels_are_read(profile))) {
        return error_new("%s has no samples%s", count == 1 ? input_name(paths[0]) : "the input",
                         options->filter ? " that match the filters" : "");
    }
    probes_label_by_leaf(profile, true);
    warn_of_overflow(profile, options->notices);
    *out = TAKE(profile);
    return NULL;
}
