#include "process/named_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "process/loader_cache.h"
#include "process/mapped_file.h"
#include "process/proc.h"

#define USUAL_PROGRAM_FOLDERS "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define USUAL_LIBRARY_FOLDERS "/lib:/usr/local/lib:/usr/lib"
#define ENVIRONMENT_MAX_BYTES (4 * MIB)

static void use_root_of(uint32_t pid, struct named_file *file)
{
    fd_close(&file->root_fd);
    file->root_fd = pid ? mapped_file_open_foreign_root(&(struct file_origin){.pid = pid}) : -1;
    if (file->root_fd < 0)
        file->root_fd = AT_FDCWD;
}

static bool is_named(const char *path, const char *name)
{
    const char *slash = strrchr(path, '/');

    if (!slash || strchr(name, '/'))
        return !strcmp(path, name);
    return !strcmp(slash + 1, name) || library_has_name(slash + 1, name);
}

/* This reaches a file that has been replaced or deleted since it was mapped. */
static void search_mappings(const char *name, uint32_t pid, struct named_file *out)
{
    AUTO_PROC_MAPS struct proc_maps maps = {0};
    struct stat status, first;

    if (!proc_maps_read(pid, &maps))
        return;
    VEC_FOR_EACH(region, &maps.regions) {
        if (!region->inode.number || !is_named(region->name, name))
            continue;

        AUTO_FD int fd = mapped_file_open(region, &(struct file_origin){.pid = pid}, &status);

        if (fd >= 0 && out->fd < 0) {
            out->fd = TAKE_FD(fd);
            out->path = xstrdup(region->name);
            out->is_mapped = true;
            use_root_of(pid, out);
        } else if (fd >= 0 && !fstat(out->fd, &first) && first.st_ino != status.st_ino) {
            out->other_pid = pid;
        }
    }
}

static bool maps_inode(uint32_t pid, int fd)
{
    AUTO_PROC_MAPS struct proc_maps maps = {0};
    struct stat status;

    if (fstat(fd, &status) || !proc_maps_read(pid, &maps))
        return false;
    VEC_FOR_EACH(region, &maps.regions) {
        if ((uint32_t)region->inode.number == (uint32_t)status.st_ino)
            return true;
    }
    return false;
}

static bool try_path(const char *path, struct named_file *out)
{
    out->fd = file_open_regular(out->root_fd, path);
    if (out->fd >= 0)
        out->path = (out->root_fd == AT_FDCWD ? realpath(path, NULL) : NULL) ?: xstrdup(path);
    return out->fd >= 0;
}

static bool try_folders(const char *folders, const char *name, struct named_file *out)
{
    AUTO_FREE char *copy = xstrdup(folders);

    for (char *rest = copy, *folder; (folder = strsep(&rest, ":"));) {
        AUTO_FREE char *path = xasprintf("%s/%s", folder, name);

        if (*folder && try_path(path, out))
            return true;
    }
    return false;
}

static bool try_variable(uint32_t pid, const char *variable, const char *name,
                         struct named_file *out)
{
    AUTO_BYTES struct bytes text = {0};
    size_t len = strlen(variable);

    if (!pid)
        return try_folders(getenv(variable) ?: "", name, out);
    if (!proc_read_entry(pid, "environ", ENVIRONMENT_MAX_BYTES, &text))
        return false;
    for (size_t at = 0; at < text.len; at += strlen((char *)text.items + at) + 1) {
        const char *entry = (char *)text.items + at;

        if (!strncmp(entry, variable, len) && entry[len] == '=')
            return try_folders(entry + len + 1, name, out);
    }
    return false;
}

static bool try_relative(uint32_t pid, const char *name, struct named_file *out)
{
    AUTO_FREE char *link = xasprintf("/proc/%u/cwd", pid);
    char folder[PATH_MAX] = "";

    if (!pid || name[0] == '/' || readlink(link, folder, sizeof(folder) - 1) < 0)
        return try_path(name, out);

    AUTO_FREE char *path = xasprintf("%s/%s", folder, name);

    return try_path(path, out);
}

/* `pid` is 0 for our own view. */
static bool try_bare_name(uint32_t pid, const char *name, struct named_file *out)
{
    if (try_variable(pid, "PATH", name, out) || try_folders(USUAL_PROGRAM_FOLDERS, name, out) ||
        try_variable(pid, "LD_LIBRARY_PATH", name, out))
        return true;

    AUTO_FREE char *cached = loader_cache_find(out->root_fd, name);

    return (cached && try_path(cached, out)) || try_folders(USUAL_LIBRARY_FOLDERS, name, out);
}

/* The kernel would follow an absolute symlink below /proc/PID/root into our own root. */
static const char *skip_proc_root(const char *name, uint32_t *pid)
{
    char *rest;

    if (!text_starts_with(name, "/proc/"))
        return name;

    unsigned long id = strtoul(name + strlen("/proc/"), &rest, 10);
    bool is_root = id && id <= INT32_MAX && text_starts_with(rest, "/root/");

    *pid = is_root ? (uint32_t)id : 0;
    return is_root ? rest + strlen("/root") : name;
}

static struct error *search_folders(const char *name, uint32_t pid, struct named_file *out)
{
    const char *path = skip_proc_root(name, &pid);
    AUTO_FREE char *root = xasprintf("/proc/%u/root", pid);

    if (pid && faccessat(AT_FDCWD, root, F_OK, AT_EACCESS))
        return error_errno(errno, "%s: cannot look into the root of PID %u", name, pid);
    use_root_of(pid, out);
    if (out->root_fd == AT_FDCWD)
        pid = 0;
    if (try_relative(pid, path, out))
        return NULL;

    int cause = errno;
    AUTO_FREE char *place = pid ? xasprintf("%s in the root of PID %u", path, pid) : xstrdup(name);

    if (!strchr(path, '/') && try_bare_name(pid, path, out))
        return NULL;
    if (!strchr(path, '/') && cause == ENOENT)
        return error_new("%s: no such file, program in PATH or library in the loader's cache",
                         place);
    return cause == EINVAL ? error_new("%s: not a regular file", place)
                           : error_errno(cause, "%s", place);
}

struct error *named_file_open(const char *name, const struct id_list *pids, struct named_file *out)
{
    for (size_t i = 0; i < pids->len && !out->other_pid; i++)
        search_mappings(name, pids->items[i], out);
    if (out->fd >= 0)
        return NULL;
    TRY(search_folders(name, pids->len ? pids->items[0] : 0, out));
    for (size_t i = 0; i < pids->len && !out->is_mapped; i++)
        out->is_mapped = maps_inode(pids->items[i], out->fd);
    return NULL;
}

void named_file_close(struct named_file *file)
{
    fd_close(&file->fd);
    fd_close(&file->root_fd);
    free(TAKE(file->path));
}

int named_file_open_command(const char *name)
{
    const char *search_path = getenv("PATH");

    if (strchr(name, '/') || !search_path)
        return file_open_regular(AT_FDCWD, name);

    AUTO_FREE char *folders = xstrdup(search_path);

    for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
        AUTO_FREE char *path = xasprintf("%s/%s", *folder ? folder : ".", name);

        if (!access(path, X_OK))
            return file_open_regular(AT_FDCWD, path);
    }
    return -1;
}
