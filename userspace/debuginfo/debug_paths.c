#include "debuginfo/debug_paths.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/file.h"
#include "elf/elf_file.h"

#define SYSTEM_FOLDER "/usr/lib/debug"
#define MIN_BUILD_ID_DIGITS 4

bool debug_is_build_id(const char *text)
{
    size_t len = strspn(text, "0123456789abcdef");

    return !text[len] && len >= MIN_BUILD_ID_DIGITS && len < ELF_BUILD_ID_TEXT_BYTES;
}

static char *folder_of(const char *path)
{
    size_t len = (size_t)(basename(path) - path);

    return len ? xasprintf("%.*s", (int)len - 1, path) : xstrdup(".");
}

static bool climbs(const char *path)
{
    return !strncmp(path, "../", 3) || strstr(path, "/../");
}

/* Takes `path`. */
static void add(struct debug_paths *out, int root_fd, bool is_in_debug_folder, char *path)
{
    VEC_FOR_EACH(known, out) {
        if (known->root_fd == root_fd && !strcmp(known->path, path)) {
            free(path);
            return;
        }
    }
    VEC_PUSH(out, (struct debug_path){root_fd, path, is_in_debug_folder});
}

static void add_under(struct debug_paths *out, int root_fd, const char *folder, const char *name,
                      const char *suffix)
{
    if (*name && !climbs(name))
        add(out, root_fd, true, xasprintf("%s/%s%s", folder, name + (*name == '/'), suffix));
}

static void add_by_id(struct debug_paths *out, int root_fd, const char *folder, const char *id,
                      const char *suffix)
{
    if (debug_is_build_id(id))
        add(out, root_fd, true, xasprintf("%s/.build-id/%.2s/%s%s", folder, id, id + 2, suffix));
}

/* The layouts of pprof's folders and of debuginfod's cache, and a flat one. */
static void add_by_id_in_any_layout(struct debug_paths *out, const char *folder, const char *id,
                                    const char *suffix, const char *cache_name)
{
    if (!debug_is_build_id(id))
        return;
    add_by_id(out, AT_FDCWD, folder, id, suffix);
    add(out, AT_FDCWD, true, xasprintf("%s/%.2s/%s%s", folder, id, id + 2, suffix));
    add(out, AT_FDCWD, true, xasprintf("%s/%s/%s", folder, id, cache_name));
    add_under(out, AT_FDCWD, folder, id, suffix);
}

static void add_debug_files(const struct debug_origin *origin, const struct companion_query *query,
                            struct debug_paths *out)
{
    const char *link = basename(query->name);
    AUTO_FREE char *home = folder_of(origin->path);
    AUTO_FREE char *mirrored = *link ? xasprintf("%s/%s", home, link) : xstrdup("");

    add_by_id(out, origin->root_fd, SYSTEM_FOLDER, query->build_id, ".debug");
    if (*link) {
        add(out, origin->root_fd, false, xstrdup(mirrored));
        add(out, origin->root_fd, false, xasprintf("%s/.debug/%s", home, link));
    }
    add_under(out, origin->root_fd, SYSTEM_FOLDER, mirrored, "");
    VEC_FOR_EACH(folder, &origin->search->folders) {
        add_by_id_in_any_layout(out, *folder, query->build_id, ".debug", "debuginfo");
        add_under(out, AT_FDCWD, *folder, mirrored, "");
        add_under(out, AT_FDCWD, *folder, link, "");
        add_under(out, AT_FDCWD, *folder, basename(origin->path), ".debug");
        add_under(out, AT_FDCWD, *folder, basename(origin->path), "");
    }
    add_by_id(out, AT_FDCWD, SYSTEM_FOLDER, query->build_id, ".debug");
    add_under(out, AT_FDCWD, SYSTEM_FOLDER, mirrored, "");
}

static void add_beside(struct debug_paths *out, int root_fd, const char *neighbour,
                       const char *name)
{
    AUTO_FREE char *folder = folder_of(neighbour);

    add(out, root_fd, false, xasprintf("%s/%s", folder, name));
}

static void add_named_files(const struct debug_origin *origin, const struct debug_path *debug_file,
                            const char *name, struct debug_paths *out)
{
    const char *in_dwz_folder = strstr(name, ".dwz/");
    const char *last = basename(name);

    if (*name == '/')
        add(out, origin->root_fd, false, xstrdup(name));
    else
        add_beside(out, origin->root_fd, origin->path, name);
    if (debug_file && *name != '/' && (debug_file->root_fd == origin->root_fd || !climbs(name)))
        add_beside(out, debug_file->root_fd, debug_file->path, name);
    add_beside(out, origin->root_fd, origin->path, last);
    if (debug_file)
        add_beside(out, debug_file->root_fd, debug_file->path, last);
    if (in_dwz_folder)
        add_under(out, origin->root_fd, SYSTEM_FOLDER, in_dwz_folder, "");
    VEC_FOR_EACH(folder, &origin->search->folders) {
        add_under(out, AT_FDCWD, *folder, in_dwz_folder ? in_dwz_folder : name, "");
        add_under(out, AT_FDCWD, *folder, last, "");
    }
    if (in_dwz_folder)
        add_under(out, AT_FDCWD, SYSTEM_FOLDER, in_dwz_folder, "");
}

void debug_paths_of_companion(const struct debug_origin *origin,
                              const struct debug_path *debug_file,
                              const struct companion_query *query, struct debug_paths *out)
{
    if (query->kind == COMPANION_DEBUG_FILE) {
        add_debug_files(origin, query, out);
        return;
    }
    add_by_id(out, origin->root_fd, SYSTEM_FOLDER, query->build_id, ".debug");
    if (*query->name)
        add_named_files(origin, debug_file, query->name, out);
    if (query->kind == COMPANION_SPLIT_UNIT) {
        AUTO_FREE char *package = xasprintf("%s.dwp", basename(origin->path));

        add_named_files(origin, debug_file, package, out);
    }
    VEC_FOR_EACH(folder, &origin->search->folders)
        add_by_id_in_any_layout(out, *folder, query->build_id, ".debug", "debuginfo");
    add_by_id(out, AT_FDCWD, SYSTEM_FOLDER, query->build_id, ".debug");
}

char *debug_perf_cache_path(const char *build_id, const char *name)
{
    const char *chosen = getenv("PERF_BUILDID_DIR");
    const char *home = getenv("HOME");

    if (!debug_is_build_id(build_id) || (!chosen && !home))
        return NULL;
    return xasprintf("%s%s/.build-id/%.2s/%.38s%s", chosen ?: home, chosen ? "" : "/.debug",
                     build_id, build_id + 2, name);
}

void debug_paths_of_binary(const struct debug_origin *origin, const char *build_id,
                           struct debug_paths *out)
{
    /* Before Linux 4.8 an entry of perf's cache was the file itself. */
    static const char *const cached_names[] = {"/elf", "/vdso", ""};
    const char *name = basename(origin->path);

    if (!debug_is_build_id(build_id))
        return;
    VEC_FOR_EACH(folder, &origin->search->folders) {
        add_by_id_in_any_layout(out, *folder, build_id, "", "executable");
        add(out, AT_FDCWD, true, xasprintf("%s/%s/%s", *folder, build_id, name));
        add_under(out, AT_FDCWD, *folder, origin->path, "");
        add_under(out, AT_FDCWD, *folder, name, "");
    }
    for (size_t i = 0; i < ARRAY_LEN(cached_names); i++) {
        char *cached = debug_perf_cache_path(build_id, cached_names[i]);

        if (cached)
            add(out, AT_FDCWD, true, cached);
    }
    add_by_id(out, AT_FDCWD, SYSTEM_FOLDER, build_id, "");
    add_debug_files(origin, &(struct companion_query){COMPANION_DEBUG_FILE, build_id, ""}, out);
}

/* Reading some of the kernel's files has effects, and /proc/kcore is an ELF file. */
static bool is_stored_file(int fd)
{
    struct statfs system;

    return !fstatfs(fd, &system) && system.f_type != PROC_SUPER_MAGIC &&
           system.f_type != SYSFS_MAGIC && system.f_type != DEBUGFS_MAGIC &&
           system.f_type != TRACEFS_MAGIC;
}

int debug_path_open(const struct debug_origin *origin, const struct debug_path *candidate)
{
    AUTO_FD int fd = file_open_regular(candidate->root_fd, candidate->path);
    struct stat file;
    struct stat binary = {0};
    char magic[SELFMAG];

    if (fd < 0 || fstat(fd, &file) || !file.st_size || !is_stored_file(fd))
        return -1;
    if (origin->fd >= 0 && fstat(origin->fd, &binary))
        return -1;
    if (file.st_dev == binary.st_dev && file.st_ino == binary.st_ino)
        return -1;
    if (!candidate->is_in_debug_folder && !(file.st_mode & S_IROTH) && file.st_uid != binary.st_uid)
        return -1;
    if (pread(fd, magic, SELFMAG, 0) != SELFMAG || memcmp(magic, ELFMAG, SELFMAG) != 0)
        return -1;
    return TAKE_FD(fd);
}

void debug_paths_free(struct debug_paths *paths)
{
    VEC_FOR_EACH(candidate, paths)
        free(candidate->path);
    VEC_FREE(paths);
}
