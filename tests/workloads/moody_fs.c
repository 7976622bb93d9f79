/* moody_fs FOLDER MOUNT_POINT: shows FOLDER through FUSE. It says "ready" once mounted. Each line
 * on stdin is how many milliseconds a request takes from then on, or -1 for ever; it is echoed. */
#define FUSE_USE_VERSION 31
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse3/fuse.h>
#include <pthread.h>
#include <stdatomic.h>

#include "workload.h"

static atomic_long delay_ms;

/* Returns the path below the working directory. */
static const char *dawdle(const char *path)
{
    while (delay_ms < 0)
        usleep(10000);
    if (delay_ms > 0)
        usleep((useconds_t)delay_ms * 1000);
    return path && path[1] ? path + 1 : ".";
}

static int result(long value)
{
    return value < 0 ? -errno : (int)value;
}

static int on_getattr(const char *path, struct stat *status, struct fuse_file_info *file)
{
    (void)file;
    return result(lstat(dawdle(path), status));
}

static int on_create(const char *path, mode_t mode, struct fuse_file_info *file)
{
    int fd = open(dawdle(path), file->flags, mode);

    file->fh = (uint64_t)fd;
    return fd < 0 ? -errno : 0;
}

static int on_open(const char *path, struct fuse_file_info *file)
{
    file->keep_cache = 1; /* or a program that runs would wait for its own code */
    return on_create(path, 0, file);
}

static int on_read(const char *path, char *out, size_t len, off_t at, struct fuse_file_info *file)
{
    dawdle(path);
    return result(pread((int)file->fh, out, len, at));
}

static int on_write(const char *path, const char *data, size_t len, off_t at,
                    struct fuse_file_info *file)
{
    dawdle(path);
    return result(pwrite((int)file->fh, data, len, at));
}

static int on_flush(const char *path, struct fuse_file_info *file)
{
    (void)file;
    dawdle(path);
    return 0;
}

static int on_release(const char *path, struct fuse_file_info *file)
{
    (void)path;
    return result(close((int)file->fh));
}

static int on_readdir(const char *path, void *list, fuse_fill_dir_t add, off_t at,
                      struct fuse_file_info *file, enum fuse_readdir_flags flags)
{
    DIR *folder = opendir(dawdle(path));

    (void)at, (void)file, (void)flags;
    if (!folder)
        return -errno;
    for (const struct dirent *entry; (entry = readdir(folder));)
        add(list, entry->d_name, NULL, 0, 0);
    return closedir(folder);
}

static int on_mkdir(const char *path, mode_t mode)
{
    return result(mkdir(dawdle(path), mode));
}

static int on_unlink(const char *path)
{
    return result(unlink(dawdle(path)));
}

static int on_rename(const char *from, const char *to, unsigned flags)
{
    (void)flags;
    return result(rename(dawdle(from), to + 1));
}

static void *obey(void *unused)
{
    for (char line[32]; fgets(line, sizeof(line), stdin);) {
        delay_ms = number(line);
        fputs(line, stdout);
        fflush(stdout);
    }
    _exit(unused != NULL);
}

int main(int argc, char **argv)
{
    const struct fuse_operations operations = {
        .getattr = on_getattr,
        .create = on_create,
        .open = on_open,
        .read = on_read,
        .write = on_write,
        .flush = on_flush,
        .release = on_release,
        .readdir = on_readdir,
        .mkdir = on_mkdir,
        .unlink = on_unlink,
        .rename = on_rename,
    };
    char *options[] = {argv[0], "-o", "allow_other,exec"};
    struct fuse_args arguments = FUSE_ARGS_INIT(3, options);
    struct fuse *fuse = fuse_new(&arguments, &operations, sizeof(operations), NULL);
    pthread_t thread;

    CHECK(argc == 3 && fuse && !fuse_mount(fuse, argv[2]) && !chdir(argv[1]));
    CHECK(write(STDOUT_FILENO, "ready\n", 6) == 6);
    CHECK(!pthread_create(&thread, NULL, obey, NULL));
    return fuse_loop_mt(fuse, 0);
}
