#include "debuginfo/download_job.h"

#include <elfutils/debuginfod.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cursor.h"
#include "base/library.h"
#include "host/cache_folder.h"
#include "worker/sandbox.h"

#define DEFAULT_MAX_BYTES "2147483648"
#define DEFAULT_STALL_SECONDS "30"

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

char *download_cache_folder(void)
{
    const char *chosen = variable(DEBUGINFOD_CACHE_PATH_ENV_VAR);

    return chosen ? xstrdup(chosen) : cache_folder("debuginfod_client");
}

struct error *download_drop_privileges(void)
{
    AUTO_FREE char *folder = download_cache_folder();
    struct stat status;

    while (stat(folder, &status)) {
        char *slash = strrchr(folder, '/');

        if (!slash)
            return sandbox_drop_privileges(geteuid(), getegid());
        *slash = '\0';
    }
    if (geteuid()) /* only root steps down */
        return sandbox_drop_privileges(geteuid(), getegid());
    return sandbox_drop_privileges(status.st_uid, status.st_gid);
}

/* A failure shows when the download cannot be stored. */
static void make_folders(const char *folder)
{
    AUTO_FREE char *path = xasprintf("%s/", folder);

    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

struct error *download_job(const int *fds, struct span input, struct bytes *reply)
{
    struct cursor request = cursor_over(input);
    const char *urls = cursor_string(&request);
    const char *folder = cursor_string(&request);
    const char *build_id = cursor_string(&request);
    bool wants_binary = !strcmp(cursor_string(&request), DOWNLOAD_BINARY);
    __typeof__(debuginfod_begin) *begin;
    __typeof__(debuginfod_find_debuginfo) *find;
    __typeof__(debuginfod_end) *end;
    const struct library_function functions[] = {
        {"debuginfod_begin", (void *)&begin},
        {wants_binary ? "debuginfod_find_executable" : "debuginfod_find_debuginfo", (void *)&find},
        {"debuginfod_end", (void *)&end},
    };

    (void)fds;
    TRY(library_load("libdebuginfod.so.1", "libdebuginfod1", functions, ARRAY_LEN(functions)));
    setenv(DEBUGINFOD_URLS_ENV_VAR, urls, true);
    setenv(DEBUGINFOD_CACHE_PATH_ENV_VAR, folder, true);
    setenv("DEBUGINFOD_MAXSIZE", DEFAULT_MAX_BYTES, false);
    setenv(DEBUGINFOD_TIMEOUT_ENV_VAR, DEFAULT_STALL_SECONDS, false);
    make_folders(folder);
    if (access(folder, W_OK))
        return error_errno(errno, "cannot write to %.300s", folder);

    debuginfod_client *client = begin();

    if (!client)
        return error_new("cannot start libdebuginfod");

    int fd = find(client, (const unsigned char *)build_id, 0, NULL);

    end(client);
    if (fd < 0 && fd != -ENOENT)
        return error_new("%s", strerror(-fd));
    if (fd >= 0)
        close(fd);
    VEC_PUSH(reply, fd >= 0);
    return NULL;
}
