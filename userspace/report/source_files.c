#include "report/source_files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"

struct error *source_files_add_folder(struct source_files *files, const char *folder)
{
    AUTO_FREE char *path = realpath(folder, NULL);
    int fd = path ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;

    if (fd < 0)
        return error_errno(errno, "source folder %s", folder);
    if (!path[1])
        path[0] = '\0';
    VEC_PUSH(&files->folders, (struct source_folder){fd, TAKE(path)});
    return NULL;
}

void source_files_free(struct source_files *files)
{
    VEC_FOR_EACH(folder, &files->folders) {
        fd_close(&folder->fd);
        free(folder->path);
    }
    VEC_FREE(&files->folders);
}

/* Each part of the result has a slash before it, and none is "." or "..". */
static char *normalize(const char *name)
{
    char *path = xcalloc(strlen(name) + 2, 1);
    size_t len = 0;

    while (*(name += strspn(name, "/"))) {
        size_t part = strcspn(name, "/");

        if (part == 2 && !strncmp(name, "..", 2)) {
            while (len && path[--len] != '/') {
            }
        } else if (part != 1 || *name != '.') {
            path[len++] = '/';
            memcpy(path + len, name, part);
            len += part;
        }
        name += part;
    }
    path[len] = '\0';
    return path;
}

static int open_in(const struct source_files *files, const struct source_folder *folder,
                   const char *path, char **found_path)
{
    AUTO_FD int fd = file_open_regular(folder->fd, path);
    struct stat status;

    if (fd < 0 || (files->is_public_only && (fstat(fd, &status) || !(status.st_mode & S_IROTH))))
        return -1;
    *found_path = xasprintf("%s%s", folder->path, path);
    return TAKE_FD(fd);
}

static int find(const struct source_files *files, const char *name, char **found_path)
{
    AUTO_FREE char *path = normalize(name);
    int fd;

    VEC_FOR_EACH(folder, &files->folders) {
        size_t len = strlen(folder->path);

        if (*name == '/' && !strncmp(path, folder->path, len) && path[len] == '/' &&
            (fd = open_in(files, folder, path + len, found_path)) >= 0)
            return fd;
    }
    for (const char *end = path; end && *end; end = strchr(end + 1, '/')) {
        VEC_FOR_EACH(folder, &files->folders) {
            if ((fd = open_in(files, folder, end, found_path)) >= 0)
                return fd;
        }
    }
    return -1;
}

struct error *source_files_read(const struct source_files *files, const char *name,
                                struct bytes *text, char **found_path)
{
    AUTO_FREE char *path = NULL;
    AUTO_FD int fd = strlen(name) < PATH_MAX ? find(files, name, &path) : -1;
    const size_t mark_len = strlen(BYTE_ORDER_MARK);

    if (fd < 0) {
        struct error *error = error_new("%.300s is not a readable file in any source folder", name);

        error->errnum = ENOENT;
        return error;
    }
    text->len = 0;
    TRY_CONTEXT(fd_read_all(fd, SOURCE_MAX_BYTES, text), "%s", path);
    if (memchr(text->items, '\0', text->len))
        return error_new("%s is not text", path);
    if (!strncmp((const char *)text->items, BYTE_ORDER_MARK, mark_len)) {
        text->len -= mark_len;
        memmove(text->items, text->items + mark_len, text->len + 1);
    }
    *found_path = TAKE(path);
    return NULL;
}
