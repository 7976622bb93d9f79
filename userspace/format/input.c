#include "format/input.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "format/formats.h"
#include "format/text/text_input.h"
#include "io/unpack.h"

const char *input_name(const char *path)
{
    return strcmp(path, INPUT_STDIN) ? path : "stdin";
}

static struct error *unknown_format(void)
{
    AUTO_FREE char *known = NULL;

    for (size_t i = 0; i < format_count; i++) {
        if (!formats[i].read)
            continue;

        AUTO_FREE char *before = known;

        known = xasprintf("%s%s%s", before ? before : "", before ? ", " : "", formats[i].name);
    }
    return error_new("it does not start like a profile that can be read (%s)", known);
}

static bool is_perf_data(const struct bytes *content)
{
    static const char magic[] = "PERFILE2";

    return content->len >= strlen(magic) && !memcmp(content->items, magic, strlen(magic));
}

struct error *input_decode(struct bytes *content, struct profile **out)
{
    TRY(unpack_in_place(content));
    if (is_perf_data(content))
        return error_new("it is a recording of perf: give the text of `perf script -F +pid`");
    TRY(text_input_normalize(content));
    if (!content->len)
        return error_new("it is empty, so it has no samples");
    for (const struct format *format = formats; format < formats + format_count; format++) {
        if (!format->read || !format->recognizes(bytes_span(content)))
            continue;

        AUTO_PROFILE struct profile *profile = profile_new();

        TRY_CONTEXT(format->read(bytes_span(content), profile), "bad %s", format->name);
        *out = TAKE(profile);
        return NULL;
    }
    return unknown_format();
}

static struct error *read_content(const char *path, struct bytes *out)
{
    AUTO_FD int fd = strcmp(path, INPUT_STDIN) ? open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY)
                                               : fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    struct stat status;

    if (fd < 0 || fstat(fd, &status))
        return error_errno(errno, "cannot open");
    if (isatty(fd))
        return error_new("it is a terminal: name a file, or pipe one in");
    if (S_ISREG(status.st_mode) && (uint64_t)status.st_size > UNPACK_MAX_BYTES)
        return error_new("larger than the limit of %zu MiB", UNPACK_MAX_BYTES / MIB);
    if (S_ISREG(status.st_mode))
        VEC_RESERVE(out, (size_t)status.st_size + 4 * KIB);
    return fd_read_all(fd, UNPACK_MAX_BYTES, out);
}

struct error *input_read(const char *path, struct profile **out)
{
    AUTO_BYTES struct bytes content = {0};

    TRY_CONTEXT(read_content(path, &content), "%s", input_name(path));
    TRY_CONTEXT(input_decode(&content, out), "%s", input_name(path));
    return NULL;
}
